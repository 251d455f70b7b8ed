#pragma once

#include <string>
#include <vector>

#include "hosts/onnxruntime/ort.h"
#include "onnx/format/source.h"

namespace outpace::provider {

struct Division {
  std::vector<std::vector<Ort::ConstNode>> pieces;  // each becomes an engine
  std::string report;                               // of what stays with onnxruntime and why, or empty
};

// `operators` may be null.
Division divide(Ort::ConstGraph graph, const std::shared_ptr<const onnx::CustomOperators>& operators);

}  // namespace outpace::provider
