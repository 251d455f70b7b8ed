#pragma once

#include <string>
#include <vector>

#include "engine/signature.h"

namespace outpace {

// Reads a NumPy .npy file or an ONNX TensorProto. The name that the latter carries is kept only if it is
// one of `names`.
NamedTensor read_tensor_file(const std::string& path, const std::vector<std::string>& names);

}  // namespace outpace
