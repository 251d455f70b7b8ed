#include "base/compare.h"
#include "reference/folding.h"

namespace outpace::basic_testing {
namespace {

// One element of a convolution, straight from the formula.
double convolved_at(const Tensor& x, const Tensor& weights, const Conv& conv, const Shape& output) {
  const Shape filter_shape(weights.shape().begin() + 1, weights.shape().end());
  const int64_t filter_size = element_count(filter_shape);
  const int64_t group = output[1] / (weights.shape()[0] / conv.groups);
  double sum = 0;
  for (int64_t term = 0; term < filter_size; ++term) {
    const Shape tap = coordinates_of(term, filter_shape);
    Shape at = {output[0], group * filter_shape[0] + tap[0]};
    bool inside = true;
    for (size_t axis = 0; axis < conv.strides.size(); ++axis) {
      at.push_back(output[2 + axis] * conv.strides[axis] + tap[1 + axis] * conv.dilations[axis] -
                   conv.pads_before[axis]);
      inside = inside && at.back() >= 0 && at.back() < x.shape()[2 + axis];
    }
    if (!inside) continue;
    sum += x.real_at(offset_of(at, row_major_strides(x.shape()))) *
           weights.real_at(output[1] * filter_size + term);
  }
  return sum;
}

// Checks every `spacing`th element.
void check_conv(const Tensor& x, const Tensor& weights, const Conv& attributes, int64_t spacing) {
  Builder builder;
  const Tensor result =
      *ConstantFolding().fold(conv(builder.constant(x), builder.constant(weights), attributes));
  ASSERT_GT(result.size(), 0);
  for (int64_t i = 0; i < result.size(); i += spacing) {
    ASSERT_FLOAT_EQ(result.real_at(i),
                    convolved_at(x, weights, attributes, coordinates_of(i, result.shape())));
  }
}

TEST_F(ReferenceTest, ConvolutionsMatchTheFormula) {
  for (int trial = 0; trial < 40; ++trial) {
    Conv conv = {.groups = between(1, 3, random)};
    Shape weights = {conv.groups * between(1, 2, random), between(1, 2, random)};
    Shape x = {between(1, 2, random), conv.groups * weights[1]};
    for (int axis = 0; axis <= trial % 3; ++axis) {
      conv.strides.push_back(between(1, 3, random));
      conv.dilations.push_back(between(1, 2, random));
      conv.pads_before.push_back(between(0, 2, random));
      conv.pads_after.push_back(between(0, 2, random));
      weights.push_back(between(1, 3, random));
      x.push_back(between(5, 6, random));
    }
    check_conv(noise(DType::f32, x, random), noise(DType::f32, weights, random), conv, 1);
  }
}

TEST_F(ReferenceTest, ALargeConvolutionIsComputedInBands) {
  check_conv(noise(DType::f32, {2, 8, 151, 90}, random), noise(DType::f32, {4, 4, 7, 7}, random),
             {{2, 1}, {1, 1}, {3, 3}, {3, 3}, 2}, 101);
}

TEST_F(ReferenceTest, MatmulEqualsASumOfProducts) {
  for (const DType dtype : {DType::f32, DType::f64, DType::i32}) {
    const Value left = builder.constant(noise(dtype, {2, 19, 7}, random));
    const Value right = builder.constant(noise(dtype, {2, 7, 131}, random));
    const Value sums = reduce(Op::add, reshape(left, {2, 19, 7, 1}) * reshape(right, {2, 1, 7, 131}), {2});
    const Difference result =
        difference(tensor_of(matmul(left, right)), tensor_of(reshape(sums, {2, 19, 131})));
    EXPECT_TRUE(result.same_shape_and_type);
    EXPECT_LT(result.relative_l2, dtype == DType::f32 ? 1e-7 : 1e-15);
  }
}

TEST_F(ReferenceTest, ProductsAccumulateInDoublePrecision) {
  EXPECT_EQ(values_of(matmul(floats({5}, {1e8, 1, 0, 0, -1e8}), floats({5}, {1, 1, 1, 1, 1}))), Reals{1});
}

}  // namespace
}  // namespace outpace::basic_testing
