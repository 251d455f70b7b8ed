#include "cpu/matrices.h"

namespace outpace::cpu {

std::optional<Matrices> Matrices::fit(const View& view) {
  for (const bool transposed : {false, true}) {
    const size_t inner = view.shape.size() - (transposed ? 2 : 1);
    const size_t outer = view.shape.size() - (transposed ? 1 : 2);
    Matrices matrices = row_major(view);
    matrices.transposed_ = transposed;
    matrices.leading_ = view.shape[outer] == 1 ? view.shape[inner] : view.strides[outer];
    if ((view.shape[inner] == 1 || view.strides[inner] == 1) && matrices.leading_ >= view.shape[inner])
      return matrices;
  }
  return std::nullopt;
}

Matrices Matrices::row_major(const View& view) {
  Matrices matrices;
  matrices.view_ = view;
  matrices.leading_ = view.shape.back();
  return matrices;
}

Matrices Matrices::of_operand(Lowering& lowering, const View& view) {
  const std::optional<Matrices> in_place = fit(view);
  if (in_place && lowering.dtype_of(view) == DType::f32) return *in_place;
  return row_major(lowering.copied(view, DType::f32, row_major_order(view.shape.size()), 2));
}

Matrices Matrices::of_result(Lowering& lowering, const Shape& shape) {
  const std::optional<View> destination = lowering.plain_destination();
  const std::optional<Matrices> in_place = destination ? fit(*destination) : std::nullopt;
  if (in_place && !in_place->transposed_) return *in_place;
  Matrices scratch = row_major(lowering.add_scratch(DType::f32, shape, row_major_order(shape.size())));
  scratch.needs_epilogue_ = true;
  return scratch;
}

float* Matrices::data(const Memory& memory, int64_t matrix, int64_t first_row) const {
  return row_address(memory, view_, matrix, first_row);
}

float* row_address(const Memory& memory, const View& view, int64_t matrix, int64_t row) {
  const auto row_axis = static_cast<int>(view.shape.size()) - 2;
  int64_t offset = row * view.strides[row_axis];
  for (int axis = row_axis - 1; axis >= 0; --axis) {
    offset += matrix % view.shape[axis] * view.strides[axis];
    matrix /= view.shape[axis];
  }
  return memory.floats(view) + offset;
}

}  // namespace outpace::cpu
