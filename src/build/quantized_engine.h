#pragma once

#include "build/built_engine.h"

namespace outpace {

// The options with the precision of what is not quantized on their device.
EngineOptions for_quantizing(EngineOptions options, const std::optional<SavedBuild>& saved);

// Calibrates a float model, and builds it. If tuning finds that no faster, the result is the float engine.
BuiltEngine build_quantized(ModelFile model, EngineOptions options, const std::vector<Sample>& samples);

}  // namespace outpace
