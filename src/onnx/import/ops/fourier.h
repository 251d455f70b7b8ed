#pragma once

#include "ir/builder.h"

namespace outpace::onnx {

struct Transform {
  int64_t length;
  bool inverse, onesided;

  bool gives_reals() const { return inverse && onesided; }
  int64_t inputs() const { return gives_reals() ? length / 2 + 1 : length; }
  int64_t outputs() const { return onesided && !inverse ? length / 2 + 1 : length; }
  int64_t output_parts() const { return gives_reals() ? 1 : 2; }
};

// The discrete Fourier transform of [..., sample, part], where the parts are real and perhaps imaginary.
// Samples are dropped, or zeros added, to give it the inputs that it takes.
Value transformed(Value x, const Transform& transform);

}  // namespace outpace::onnx
