#pragma once

#include <functional>
#include <optional>

#include "ir/builder.h"

namespace outpace {

// 8-bit integers that stand for their distance from a zero point, which broadcasts to them.
struct Integers {
  Value numbers;
  std::optional<Value> zero_point;

  Value centered() const;  // as float32
};

// The elements of a value, if they are constant.
using Folder = std::function<std::optional<Tensor>(Value)>;

// The exact int32 products of the centered numbers. The bytes are multiplied as they are, and the zero points
// are made up for afterwards. Those of a matmul may differ by row and by column, and a filter may have its
// own.
Value integer_matmul(Integers left, Integers right, const Folder& fold);
Value integer_conv(Integers x, Integers weights, Conv conv, const Folder& fold);

// Bytes of the other signedness, which are 128 more or less.
Value with_other_sign(Value bytes);

}  // namespace outpace
