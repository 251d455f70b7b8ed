#pragma once

#include <string>
#include <utility>
#include <vector>

#include "ir/builder.h"
#include "support/edge_cases.h"

namespace outpace::testing {

// Builds a small graph together with its inputs. Floats are near one in magnitude and exact in every
// type, and integers are odd, so that long products neither vanish nor overflow to zero.
class CaseBuilder {
 public:
  Value input(const Tensor& tensor) {
    inputs_.push_back(tensor);
    return builder_.input("x" + std::to_string(inputs_.size()), tensor.dtype(), tensor.shape());
  }
  Value input(const Shape& shape, DType dtype = DType::f32) { return input(filled(shape, dtype)); }
  Value constant(const Tensor& tensor) { return builder_.constant(tensor); }
  Value constant(const Shape& shape, DType dtype = DType::f32) { return constant(filled(shape, dtype)); }
  Value scalar(double value, DType dtype = DType::f32) { return builder_.scalar(dtype, value); }

  void output(std::string name, Value value) { builder_.output(std::move(name), value); }

  EdgeCase finish(std::string name, const std::vector<Value>& outputs, double tolerance) {
    for (size_t i = 0; i < outputs.size(); ++i) output("y" + std::to_string(i), outputs[i]);
    return {std::move(name), builder_.finish(), std::move(inputs_), tolerance};
  }

 private:
  Tensor filled(const Shape& shape, DType dtype) {
    std::vector<double> values(element_count(shape));
    for (double& value : values) {
      state_ = state_ * 1664525 + 1013904223;
      const double size = (state_ >> 8) % 14, sign = state_ >> 31 == 0 ? 1 : -1;
      if (is_float(dtype)) {
        value = sign * (10 + size) / 16;
      } else {
        value = dtype == DType::boolean ? sign + 1 : (is_signed_integer(dtype) ? sign : 1) * (2 * size + 1);
      }
    }
    return Tensor::of(dtype, shape, values);
  }

  Builder builder_;
  std::vector<Tensor> inputs_;
  uint32_t state_ = 1;
};

// A convolution of stride one that keeps its input's size.
inline Value same_conv(Value x, Value weights, int64_t groups = 1) {
  const Shape pads = {weights.extent(2) / 2, weights.extent(3) / 2};
  return conv(x, weights, {{1, 1}, {1, 1}, pads, pads, groups});
}

// A few units in the last place; zero for integers and booleans.
inline double rounding_error_of(DType dtype) {
  switch (dtype) {
    case DType::f16: return 1e-3;
    case DType::bf16: return 8e-3;
    case DType::f32: return 1e-6;
    case DType::f64: return 1e-14;
    default: return 0;
  }
}

}  // namespace outpace::testing
