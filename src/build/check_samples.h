#pragma once

#include "build/built_engine.h"

// The inputs on which an engine is checked.
namespace outpace {

// For the engine's first declared shapes, or else for guessed ones. Fails if the model takes none of those.
Sample generated_sample(const Engine& engine);

// Small tensors stay in float32, so a small sample would hide what a dynamic model does at other shapes. This
// repeats it along an open axis of each input, if the model takes that.
Sample enlarged_if_small(const Sample& sample, const Engine& engine);

}  // namespace outpace
