#pragma once

#include <optional>

#include "plan/plan.h"

namespace outpace {

// Where the elements of `node` lie if those of its input lie at `source`. Nothing unless the node is a
// strided view whose axes step evenly. Axes of extent one get a stride of zero.
std::optional<View> view_through(const Node& node, View source);

View with_unit_strides_cleared(View view);

}  // namespace outpace
