#pragma once

#include <string>
#include <vector>

#include "engine/signature.h"

// Files of tensors, told apart by content: NumPy's .npy and .npz, and ONNX's TensorProto. The name that a
// tensor has in its file is kept only if it is one of `names`.
namespace outpace {

bool starts_as_numpy_file(std::string_view bytes);

// An .npz gives the arrays that have one of `names`, and those that were saved without a name. Its only array
// is taken whatever it is called. A note tells of each that is left out.
std::vector<NamedTensor> read_tensors(const std::string& path, const std::vector<std::string>& names,
                                      std::vector<std::string>& notes);

// Fails if that would give more than one.
NamedTensor read_tensor_file(const std::string& path, const std::vector<std::string>& names);

}  // namespace outpace
