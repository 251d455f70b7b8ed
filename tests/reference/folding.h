#pragma once

#include "base/helpers.h"
#include "reference/evaluator.h"

namespace outpace::basic_testing {

class ReferenceTest : public ::testing::Test {
 protected:
  Value floats(const Shape& shape, const Reals& values) {
    return builder.constant(Tensor::of(DType::f32, shape, values));
  }
  Value indices(const Shape& shape, const Shape& values) {
    return builder.constant(Tensor::of_integers(shape, values));
  }
  Value count_up(const Shape& shape) { return builder.constant(counting(DType::f32, shape)); }
  Tensor tensor_of(Value value) { return folding.fold(value).value(); }
  Reals values_of(Value value) { return reals_of(tensor_of(value)); }

  Builder builder;
  ConstantFolding folding;
  std::mt19937 random{4};
};

}  // namespace outpace::basic_testing
