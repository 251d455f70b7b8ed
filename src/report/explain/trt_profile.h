#pragma once

#include <string>
#include <vector>

#include "report/explain/explanation.h"

namespace outpace {

struct ProfiledLayer {
  std::string name;
  double ms = 0;
};

// Reads what trtexec --exportProfile writes.
std::vector<ProfiledLayer> read_trt_profile(const std::string& path);

// Needs no device: the limits are the rates that the profile's own best layers reach. `precision` is the
// TensorRT engine's, and only scales the bytes that are shown.
Explanation explain_trt_profile(const std::string& name, const onnx::Source& source,
                                const InputShapes& shapes, Precision precision,
                                const std::vector<ProfiledLayer>& layers);

}  // namespace outpace
