#pragma once

#include <vector>

#include "engine/signature.h"

// Shapes at which to check a model with open extents, when the user gives none.
namespace outpace {

// The likeliest first. The model may refuse any of them. Inputs with many open axes get short ones.
std::vector<InputShapes> guessed_shapes(const onnx::Source& source);

// A guess, made smaller if the model would blow it up to a huge tensor, as far as the model takes that. Fails
// if the model refuses the guess itself.
InputShapes affordable_shapes(const onnx::Source& source, InputShapes guess);

// A guess with sequences of a few elements, if the model has sizes that depend on data and takes those. What
// such a model costs is not known before it runs: a speech model makes thousands of samples from each token.
InputShapes shortened_if_cut(const onnx::Source& source, const InputShapes& guess);

}  // namespace outpace
