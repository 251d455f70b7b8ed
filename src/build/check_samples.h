#pragma once

#include "build/built_engine.h"

// The shapes and inputs on which a model is checked, when the user gives none or only small ones.
namespace outpace {

// Shapes for dynamic axes, the likeliest first. The model may refuse any of them. Inputs with many open axes
// get short ones.
std::vector<InputShapes> guessed_shapes(const onnx::Source& source);

// A guess, made smaller if the model would blow it up to a huge tensor, as far as the model takes that. Fails
// if the model refuses the guess itself.
InputShapes affordable_shapes(const onnx::Source& source, InputShapes guess);

// A guess with sequences of a few elements, if the model has sizes that depend on data and takes those. What
// such a model costs is not known before it runs: a speech model makes thousands of samples from each token.
InputShapes shortened_if_data_dependent(const onnx::Source& source, const InputShapes& guess);

// For the engine's first declared shapes, or else for guessed ones. Fails if the model takes none of those.
Sample generated_sample(const Engine& engine);

// Small tensors stay in float32, so a small sample would hide what a dynamic model does at other shapes. This
// repeats it along an open axis of each input, if the model takes that.
Sample enlarged_if_small(const Sample& sample, const Engine& engine);

}  // namespace outpace
