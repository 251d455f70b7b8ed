#pragma once

#include <optional>

#include "ir/builder.h"

namespace outpace::passes {

// The elements that a slice selects.
struct Box {
  Shape starts, steps, shape;
};

Box whole_box(const Shape& shape);
Box box_of(Value slice);
Value sliced(Value x, const Box& box);

// The same elements, in the same order, as a box of a tensor that was reshaped `from` `to`.
std::optional<Box> box_before_reshape(const Box& box, const Shape& from, const Shape& to);

// The map of the slices of a map's operands.
Value map_of_slices(Value map, const Box& box);

}  // namespace outpace::passes
