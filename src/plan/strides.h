#pragma once

#include <optional>
#include <vector>

#include "plan/plan.h"

namespace outpace {

// For each node, its axes from outermost to innermost in the layout that costs nothing: convolutions
// give channels-last, and everything else follows its largest input.
std::vector<Axes> natural_orders(const Graph& graph);

// A dense layout in `order`, but for rows that start at multiples of `row_multiple` elements.
// A row runs along the last axis in `order`.
View layout_in_order(const Shape& shape, const Axes& order, int64_t row_multiple);

Axes order_of(const View& view);
int64_t elements_spanned(const View& view);

// `offset` as a view over loops of `shape`, if it is affine in them.
std::optional<View> as_view(BufferId buffer, const Index& offset, const Shape& shape);

// Copies each element of `source` to buffer[offset], which is in the loops over its shape.
Region copying(const View& source, DType dtype, BufferId buffer, const Index& offset);

// What an anchor or a routine asks of an operand's layout; see Step.
enum class Need : uint8_t { nothing, channels_last, left_matrix, right_matrix, rows, dense };

Need need_of(const Node& anchor, int operand);
Axes order_for(Need need, int rank);
inline Axes channels_last(const Shape& shape) {
  return order_for(Need::channels_last, static_cast<int>(shape.size()));
}

// The view, with fitting strides for its axes of extent one, if it meets the need.
std::optional<View> fitted(View view, Need need, int64_t alignment);

}  // namespace outpace
