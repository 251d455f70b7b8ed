#pragma once

#include "onnx/format/source.h"

namespace outpace {

// A small classifier of split-attention blocks with seeded weights, spelled as exporters spell ResNeSt:
// with unfolded BatchNormalization, and sums over the size-2 axis of a 5-D view.
onnx::Source demo_network();

}  // namespace outpace
