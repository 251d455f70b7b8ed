#pragma once

#include <optional>
#include <string>
#include <vector>

#include "simplify/simplify.h"
#include "verify/verification.h"

namespace outpace {

// Runs both models unoptimized in float32 on generated inputs, at each of `shapes` or else at up to two sets
// of shapes that the original takes. If the original cannot be run, there are no data sets and a note says
// why.
Verification check_simplified(const onnx::Source& original, const onnx::Source& simplified,
                              const std::vector<InputShapes>& shapes, std::optional<double> tolerance);

// The operator counts and weights before and after, and the rewrites that applied.
std::string describe_simplification(const onnx::Source& original, const onnx::Simplified& simplified);

}  // namespace outpace
