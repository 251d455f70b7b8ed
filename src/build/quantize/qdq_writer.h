#pragma once

#include <string>
#include <vector>

#include "build/quantize/ranges.h"

namespace outpace {

struct QuantizedGroup {
  const LayerGroup* group;
  InputRange range;
  std::vector<QuantizedWeights> weights;  // of its layers
};

// The model with QuantizeLinear and DequantizeLinear around the groups' layers.
onnx::Source with_quantizers(const onnx::Source& source, const std::vector<const QuantizedGroup*>& groups,
                             Quantization type);

// The same with each layer in both forms, and with a last boolean input for each group, which says that it is
// to be quantized. One engine of it can try any choice of groups.
onnx::Source with_switches(const onnx::Source& source, const std::vector<const QuantizedGroup*>& groups,
                           Quantization type);

}  // namespace outpace
