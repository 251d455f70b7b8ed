#include "plan/vector_products.h"

#include <algorithm>
#include <numeric>

#include "base/fingerprint.h"
#include "base/parallel.h"
#include "ir/constant_cache.h"

namespace outpace {
namespace {

// A few columns at a time stay in the cache while they are copied and read.
Tensor multiply(const Tensor& vector, const Plan& plan, const View& matrix) {
  constexpr int64_t kColumns = 32;
  const int64_t depth = matrix.shape[0], columns = matrix.shape[1];
  Tensor product(DType::f32, {columns});
  parallel_if_slow(ceil_div(columns, kColumns), [&](int64_t block) {
    const int64_t first = block * kColumns, count = std::min(kColumns, columns - first);
    const View transposed{matrix.buffer,
                          matrix.offset + first * matrix.strides[1],
                          {count, depth},
                          {matrix.strides[1], matrix.strides[0]}};
    const Tensor weights = constant_elements(plan, transposed).converted(DType::f32);
    for (int64_t column = 0; column < count; ++column) {
      const float* const numbers = weights.data<float>() + column * depth;
      product.data<float>()[first + column] =
          static_cast<float>(std::transform_reduce(numbers, numbers + depth, vector.data<float>(), 0.0));
    }
  });
  return product;
}

}  // namespace

Tensor vector_product(const Tensor& vector, const Plan& plan, const View& matrix, ConstantCache* constants) {
  if (constants == nullptr) return multiply(vector, plan, matrix);
  const Fingerprint key = fingerprint_of("vector product", vector, plan.buffers[matrix.buffer].data,
                                         matrix.offset, matrix.shape, matrix.strides);
  if (const std::optional<Tensor> known = constants->recall(key)) return *known;
  Tensor product = multiply(vector, plan, matrix);
  constants->remember(key, product);
  return product;
}

Tensor vector_sum(const Tensor& left, const Tensor& right) {
  Tensor sum(DType::f32, left.shape());
  std::transform(left.data<float>(), left.data<float>() + left.size(), right.data<float>(), sum.data<float>(),
                 std::plus());
  return sum;
}

}  // namespace outpace
