#pragma once

#include "onnx/format/source.h"

namespace outpace::onnx {

// Fails if a graph that the model uses has a cycle, if a function is recursive, or if inlining the functions
// would give too many nodes or nest too deep. What walks a model that has passed may recurse.
void check_structure(const Source& source);

void require_depth_within_limit(int depth);  // the main graph is at zero

}  // namespace outpace::onnx
