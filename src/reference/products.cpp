#include <algorithm>
#include <array>

#include "base/parallel.h"
#include "reference/kernels.h"

namespace outpace::reference {
namespace {

constexpr int64_t kBlockRows = 16;
constexpr int64_t kBlockColumns = 128;
constexpr int64_t kMultipliesPerTask = 1 << 21;
constexpr int64_t kPatchElementsPerTask = 1 << 19;

// The type that a product's operands and result are held in. Integers wrap alike in any width.
DType working_type(DType dtype) {
  if (!is_float(dtype)) return DType::i64;
  return dtype == DType::f64 ? DType::f64 : DType::f32;
}

DType result_type(DType operand) { return is_byte(operand) ? DType::i32 : operand; }

// A matrix within a tensor of a working type, whose rows are contiguous.
struct Matrix {
  const Tensor& tensor;
  int64_t offset, row_stride;

  Matrix from(int64_t row, int64_t column) const {
    return {tensor, offset + row * row_stride + column, row_stride};
  }
  template <typename T>
  T* row(int64_t index) const {
    return tensor.data<T>() + offset + index * row_stride;
  }
};

struct Product {
  Matrix left, right, result;
  int64_t rows, inner, columns;
};

template <typename T, typename Sum>
void multiply_block(const Product& block) {
  std::array<std::array<Sum, kBlockColumns>, kBlockRows> sums = {};
  const int64_t columns = block.columns;
  const auto left = [&](int64_t row, int64_t k) { return static_cast<Sum>(block.left.row<T>(row)[k]); };
  // Taking four terms at a time spares most loads and stores of the sums.
  std::array<std::array<Sum, kBlockColumns>, 4> right;
  for (int64_t k = 0; k < block.inner; k += 4) {
    const int64_t terms = std::min<int64_t>(4, block.inner - k);
    for (int64_t term = 0; term < 4; ++term) {
      if (term < terms) {
        std::copy_n(block.right.row<T>(k + term), columns, right[term].begin());
      } else {
        right[term].fill(0);
      }
    }
    for (int64_t row = 0; row < block.rows; ++row) {
      std::array<Sum, 4> factors = {};
      for (int64_t term = 0; term < terms; ++term) factors[term] = left(row, k + term);
      for (int64_t j = 0; j < columns; ++j) {
        sums[row][j] += (factors[0] * right[0][j] + factors[1] * right[1][j]) +
                        (factors[2] * right[2][j] + factors[3] * right[3][j]);
      }
    }
  }
  for (int64_t row = 0; row < block.rows; ++row) {
    for (int64_t j = 0; j < columns; ++j) block.result.row<T>(row)[j] = static_cast<T>(sums[row][j]);
  }
}

void multiply(const Product& product) {
  const DType dtype = product.result.tensor.dtype();
  const int64_t row_blocks = ceil_div(product.rows, kBlockRows);
  const int64_t blocks = row_blocks * ceil_div(product.columns, kBlockColumns);
  const int64_t grain = kMultipliesPerTask / (kBlockRows * kBlockColumns * (product.inner + 1));
  parallel_ranges(blocks, grain, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t row = index % row_blocks * kBlockRows;
      const int64_t column = index / row_blocks * kBlockColumns;
      const Product block = {product.left.from(row, 0),
                             product.right.from(0, column),
                             product.result.from(row, column),
                             std::min(kBlockRows, product.rows - row),
                             product.inner,
                             std::min(kBlockColumns, product.columns - column)};
      if (dtype == DType::f32) multiply_block<float, double>(block);
      if (dtype == DType::f64) multiply_block<double, double>(block);
      if (dtype == DType::i64) multiply_block<uint64_t, uint64_t>(block);
    }
  });
}

Tensor padded_for(const Tensor& x, const Conv& conv) {
  Pad padding = {conv.pads_before, conv.pads_after};
  padding.before.insert(padding.before.begin(), 2, 0);
  padding.after.insert(padding.after.begin(), 2, 0);
  return pad(x, Tensor::zeros(x.dtype(), {}), padding);
}

// The strides that view one group of a padded image as [channel, tap..., position...].
Shape patch_strides(const Shape& image_strides, const Conv& conv) {
  const size_t spatial = conv.strides.size();
  Shape strides(1 + 2 * spatial, image_strides[1]);
  for (size_t axis = 0; axis < spatial; ++axis) {
    strides[1 + axis] = image_strides[2 + axis] * conv.dilations[axis];
    strides[1 + spatial + axis] = image_strides[2 + axis] * conv.strides[axis];
  }
  return strides;
}

}  // namespace

Tensor matmul(const Tensor& left, const Tensor& right) {
  const DType working = working_type(left.dtype());
  const Tensor a = left.converted(working);
  const Tensor b = right.converted(working);
  Shape shape = left.shape();
  const int64_t rows = shape[shape.size() - 2];
  const int64_t inner = shape.back();
  const int64_t columns = shape.back() = right.shape().back();
  const Tensor result(working, shape);
  const int64_t batches = element_count({shape.begin(), shape.end() - 2});
  parallel_ranges(batches, kMultipliesPerTask / (rows * columns + 1) / (inner + 1),
                  [&](int64_t begin, int64_t end) {
                    for (int64_t batch = begin; batch < end; ++batch) {
                      multiply({{a, batch * rows * inner, inner},
                                {b, batch * inner * columns, columns},
                                {result, batch * rows * columns, columns},
                                rows,
                                inner,
                                columns});
                    }
                  });
  return result.converted(result_type(left.dtype()));
}

// Each task multiplies one group's filters with the patches of a band of one image's output lines.
Tensor packed_matmul(const std::vector<Tensor>& inputs, const PackedWeights& packing) {
  const int64_t depth = inputs[0].shape()[1], columns = inputs[2].shape()[0], blocks = inputs[2].shape()[1];
  const int bits = 8 / packing.per_byte;
  const Tensor weights(DType::f32, {depth, columns}), scales = inputs[2].converted(DType::f32);
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t k = 0; k < depth; ++k) {
      const int byte = inputs[1].data<uint8_t>()[column / packing.per_byte * depth + k];
      const int code = (byte >> (column % packing.per_byte * bits)) % (1 << bits);
      const int64_t block = column * blocks + k / packing.block;
      weights.data<float>()[k * columns + column] =
          static_cast<float>(code - inputs[3].data<uint8_t>()[block]) * scales.data<float>()[block];
    }
  }
  return matmul(inputs[0], weights);
}

Tensor conv(const Tensor& x, const Tensor& weights, const Conv& conv, const Shape& shape) {
  if (element_count(shape) == 0) return {result_type(x.dtype()), shape};
  const DType working = working_type(x.dtype());
  const Tensor images = padded_for(x.converted(working), conv);
  const Tensor filters = weights.converted(working);
  const Tensor result(working, shape);

  const Shape strides = patch_strides(row_major_strides(images.shape()), conv);
  const size_t line_axis = shape.size() - 1;  // the first position axis of the patches
  const int64_t group_filters = shape[1] / conv.groups;
  const int64_t inner = filters.size() / shape[1];
  const int64_t line_size = element_count({shape.begin() + 3, shape.end()});
  const int64_t plane_size = shape[2] * line_size;
  const int64_t band_lines = ceil_div(kPatchElementsPerTask, inner * line_size + 1);
  const int64_t bands = ceil_div(shape[2], band_lines);
  parallel_for(shape[0] * conv.groups * bands, [&](int64_t task) {
    const int64_t image_group = task / bands;
    const int64_t first_line = task % bands * band_lines;
    Shape extents(filters.shape().begin() + 1, filters.shape().end());
    extents.insert(extents.end(), shape.begin() + 2, shape.end());
    extents[line_axis] = std::min(band_lines, shape[2] - first_line);
    const Tensor patches = images.gathered(
        extents, strides, image_group * extents[0] * strides[0] + first_line * strides[line_axis]);
    const int64_t columns = extents[line_axis] * line_size;
    multiply({{filters, image_group % conv.groups * group_filters * inner, inner},
              {patches, 0, columns},
              {result, image_group * group_filters * plane_size + first_line * line_size, plane_size},
              group_filters,
              inner,
              columns});
  });
  return result.converted(result_type(x.dtype()));
}

Tensor attention(const std::vector<Tensor>& inputs, const Attention& attention) {
  const DType working = working_type(inputs[0].dtype());
  const auto [bias, mask, length] = attention.extras_among(inputs);
  const int64_t keys = length ? std::max<int64_t>(length->get(0).integer, 1) : INT64_MAX;
  const auto live = [&](const Tensor& operand, int key_axis) {
    Shape shape = operand.shape();
    if (keys >= shape[key_axis]) return operand;
    shape[key_axis] = keys;
    return operand.gathered(shape, row_major_strides(operand.shape()), 0);
  };
  Tensor scores =
      matmul(inputs[0].converted(working), permute(live(inputs[1], 2).converted(working), {0, 1, 3, 2}));
  const auto number = [&](double value) { return Tensor::of(working, {1, 1, 1, 1}, {value}); };
  scores = map(Op::mul, {scores, number(attention.scale)}, working, scores.shape());
  if (mask)
    scores = map(Op::select, {live(*mask, 3), scores, number(*attention.fill)}, working, scores.shape());
  if (bias) scores = map(Op::add, {scores, live(*bias, 3).converted(working)}, working, scores.shape());
  return matmul(softmax(scores, 3, attention.zeroed), live(inputs[2], 2).converted(working))
      .converted(inputs[0].dtype());
}

}  // namespace outpace::reference
