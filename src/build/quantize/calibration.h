#pragma once

#include <string>
#include <vector>

#include "engine/signature.h"

namespace outpace {

struct Calibrated {
  onnx::Source source;   // in Q/DQ form, unless no layer could be quantized
  Float32Nodes float32;  // what the rest needs at the options' precision
  std::vector<std::string> notes;
  bool is_quantized = false;
};

// Quantizes as many of the model's layers to `options.quantization` as keep its outputs within
// `options.max_error` of float32 on samples that set no range. It runs them on the options' device, with the
// rest at their precision.
Calibrated calibrate(const onnx::Source& source, EngineOptions options, std::vector<Sample> samples);

}  // namespace outpace
