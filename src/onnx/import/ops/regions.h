#pragma once

#include "onnx/import/ops/op_node.h"
#include "onnx/import/ops/sampler.h"

namespace outpace::onnx {

// RoiAlign and GridSample, of an image that may be padded.
Value region_align(const OpNode& node, const LiveExtents& live);
Value grid_sample(const OpNode& node, const LiveExtents& live);

}  // namespace outpace::onnx
