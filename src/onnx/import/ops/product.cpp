#include <cmath>

#include "onnx/import/ops/einsum.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/positions.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

// Expansion by minors needs no pivoting, but its cost doubles with each row.
constexpr int64_t kLargestExpansion = 4;
constexpr int64_t kLargestDeterminant = 512;  // elimination is unrolled

Value matrix_product(const OpNode& node) { return matmul(node.input(0), node.input(1)); }

Value scaled(Value x, double factor) {
  if (!is_float(x.dtype()) && factor != std::trunc(factor)) refuse("integers cannot be scaled by {}", factor);
  return factor == 1 ? x : x * factor;
}

Value gemm(const OpNode& node) {
  if (node.opset() < 29) require_rank(node.input(0), 2, "A");
  require_rank(node.input(1), 2, "B");
  const Value left =
      node.flag("transA") && node.input(0).rank() > 1 ? transposed(node.input(0)) : node.input(0);
  const Value right = node.flag("transB") ? transposed(node.input(1)) : node.input(1);
  const Value product = scaled(matmul(left, right), node.real("alpha", 1));
  const double beta = node.real("beta", 1);
  if (!node.has_input(2) || beta == 0) return product;
  return product + broadcast(scaled(node.input(2), beta), product.shape());
}

// With few selections, their matrices are gathered. Otherwise every row meets every matrix in one product,
// and the results are gathered.
Value grouped_product(const OpNode& node) {
  const Value x = node.input(0), groups = node.input(2);
  require_rank(x, 2, "the input");
  require_rank(node.input(1), 3, "the weights");
  require(groups.rank() == 2 && groups.extent(0) == x.extent(0),
          "the indices need a row for each of the input");
  const Value weights = node.flag("transB") ? transposed(node.input(1)) : node.input(1);
  const int64_t count = weights.extent(0);
  const Shape shape = joined({groups.shape(), {weights.extent(2)}});
  checked_range(node, groups, 0, count - 1, "group index");
  Value y;
  if (element_count(groups.shape()) < count) {
    y = reshape(matmul(insert_axis(insert_axis(x, 1), 1), take(weights, groups, 0)), shape);
  } else {
    const Value all = matmul(x, as_matrix(move_axis(weights, 0, 1), 1));
    y = gather(reshape(all, {x.extent(0), count, shape[2]}), {insert_axis(groups, 2)},
               {0, Gather::kIndexed, 2}, shape);
  }
  if (!node.has_input(3)) return y;
  require(node.input(3).shape() == Shape{count, shape[2]}, "the bias needs a row for each group");
  return y + take(node.input(3), groups, 0);
}

Value einsum_op(const OpNode& node) { return einsum(node.required<std::string>("equation"), node.inputs()); }

// The determinant of the given columns of the matrix's last rows.
Value minor_of(Value matrix, const Shape& columns) {
  const int row_axis = matrix.rank() - 2;
  Value sum =
      filled(*matrix.builder, matrix.dtype(), extents_between(matrix, 0, row_axis), columns.empty() ? 1 : 0);
  for (int index = 0; index < columns.size(); ++index) {
    const Value row = element_at(matrix, row_axis, matrix.extent(-1) - std::ssize(columns));
    Shape others = columns;
    others.erase(others.begin() + index);
    const Value term = element_at(row, row_axis, columns[index]) * minor_of(matrix, others);
    sum = index % 2 == 0 ? sum + term : sum - term;
  }
  return sum;
}

// Gaussian elimination with partial pivoting, on [matrix, row, column].
Value product_of_pivots(Value matrices) {
  Value product = scalar_like(matrices, 1);
  for (int64_t rest = matrices.extent(1) - 1; rest >= 0; --rest) {
    const Value chosen = first_extreme(Op::max, map(Op::abs, {slice_axis(matrices, 2, 0, 1)}), 1);
    const Value row = gather(matrices, {chosen}, {0, Gather::kIndexed, 2}, {matrices.extent(0), 1, rest + 1});
    const Value pivot = slice_axis(row, 2, 0, 1);
    product = product * select(equal(chosen, 0), pivot, -pivot);
    const Value swapped =
        select(equal(positions_along(matrices, 1), chosen), slice_axis(matrices, 1, 0, 1), matrices);
    const Value others = slice_axis(swapped, 1, 1, rest);
    const Value multiples = zero_unless(~equal(pivot, 0), slice_axis(others, 2, 0, 1) / pivot);
    matrices = slice_axis(others, 2, 1, rest) - multiples * slice_axis(row, 2, 1, rest);
  }
  return product;
}

Value determinant(const OpNode& node) {
  const Value x = node.input(0);
  const int64_t size = x.extent(-1);
  require(x.extent(-2) == size, "the matrices must be square");
  if (size > kLargestDeterminant)
    refuse("matrices of more than {} rows are not supported", kLargestDeterminant);
  const Value wide = cast(x, DType::f64);  // the terms may cancel almost entirely
  if (size > kLargestExpansion) {
    const Shape batch = extents_between(x, 0, x.rank() - 2);
    return cast(reshape(product_of_pivots(reshape(wide, {element_count(batch), size, size})), batch),
                x.dtype());
  }
  Shape columns;
  for (int64_t column = 0; column < size; ++column) columns.push_back(column);
  return cast(minor_of(wide, columns), x.dtype());
}

}  // namespace

OpTable product_ops() {
  return {
      {"Det", determinant},       {"Einsum", einsum_op}, {"Gemm", gemm}, {"GroupedMatMul", grouped_product},
      {"MatMul", matrix_product},
  };
}

}  // namespace outpace::onnx
