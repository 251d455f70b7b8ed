#pragma once

#include "cpu/lowering.h"
#include "cpu/onednn.h"

namespace outpace::cpu {

// The f32 matrices on the last two axes of a view, in a layout that a general product accepts.
class Matrices {
 public:
  // Copies the view if its type or layout does not fit.
  static Matrices of_operand(Lowering& lowering, const View& view);
  // The step's destination if the product can write there, and otherwise scratch for the epilogue.
  static Matrices of_result(Lowering& lowering, const Shape& shape);

  const View& view() const { return view_; }
  int64_t rows() const { return view_.shape[view_.shape.size() - 2]; }
  int64_t columns() const { return view_.shape.back(); }
  int64_t count() const { return element_count(view_.shape) / (rows() * columns()); }
  int64_t leading() const { return leading_; }
  bool needs_epilogue() const { return needs_epilogue_; }

  // Matrices count in row-major order of the leading axes.
  float* data(const Memory& memory, int64_t matrix, int64_t first_row) const;
  onednn::Matrix at(const Memory& memory, int64_t matrix, int64_t first_row = 0) const {
    return {data(memory, matrix, first_row), leading_, transposed_};
  }

 private:
  static std::optional<Matrices> fit(const View& view);
  static Matrices row_major(const View& view);

  View view_;
  int64_t leading_ = 0;
  bool transposed_ = false, needs_epilogue_ = false;
};

// The address of a row of one of the matrices on the last two axes of an f32 view.
float* row_address(const Memory& memory, const View& view, int64_t matrix, int64_t row);

}  // namespace outpace::cpu
