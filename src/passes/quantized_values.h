#pragma once

#include "ir/integer_products.h"
#include "passes/rule.h"

namespace outpace::passes {

// The number in every element of a constant.
std::optional<double> uniform_number(Rewrite& rewrite, Value value);

// A value as (bytes - zero_point) * scale.
struct Dequantized {
  Value bytes;
  double zero_point = 0, scale = 1;
};

// It looks through what only moves or picks elements, and has those nodes work on the bytes instead.
std::optional<Dequantized> as_dequantized(Rewrite& rewrite, Value value);

// Constant weights whose scale and zero point are single or vary along `axis` alone. Both are of the weights'
// rank.
struct DequantizedWeights {
  Integers integers;
  Value scale;
};
std::optional<DequantizedWeights> as_dequantized_weights(Rewrite& rewrite, Value weights, int axis);

// A value that is divided by its scale. After a product or a norm, the reciprocal goes into that one's
// constants.
Value without_division(Rewrite& rewrite, Value steps);

double lowest_byte(DType dtype);

}  // namespace outpace::passes
