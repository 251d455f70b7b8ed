#pragma once

#include "onnx/format/source.h"

namespace outpace {

// The same model at `opset` or later, which is at most 21. Fails for one that has no plain counterpart there.
onnx::Source upgraded(onnx::Source source, int64_t opset);

}  // namespace outpace
