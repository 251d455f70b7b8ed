#pragma once

#include "build/accuracy.h"
#include "build/trials.h"

namespace outpace {

// In a quantized model, any change in the last bits makes some activations round to the next step, and that
// spreads. This measures how far the float outputs move when a few do. It is empty for other models.
OutputNoise quantization_noise(const onnx::Source& source, EngineOptions trial,
                               const std::vector<Sample>& samples);

}  // namespace outpace
