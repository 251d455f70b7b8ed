#pragma once

#include "onnx/import/ops/op_node.h"

namespace outpace::onnx {

// ScatterElements and ScatterND, but an update whose index is out of range is skipped.
Value scatter_elements_in_range(const OpNode& node);
Value scatter_tuples_in_range(const OpNode& node);

}  // namespace outpace::onnx
