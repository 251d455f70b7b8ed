#pragma once

#include <vector>

#include "onnx/format/source.h"

namespace outpace::onnx {

// The tensors that the model stores, in initializers and attributes, also of its subgraphs and functions.
std::vector<Tensor> stored_tensors(const Source& source);

}  // namespace outpace::onnx
