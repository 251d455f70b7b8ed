#include "engine/tensor_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/npy.h"
#include "engine/spelling.h"

namespace outpace {

NamedTensor read_tensor_file(const std::string& path, const std::vector<std::string>& names) {
  const Bytes bytes = map_file(path);
  if (bytes.view.starts_with("PK\x03\x04")) {
    fail(ErrorKind::bad_input, "{} is a zip archive, such as .npz or .pt. Save each array with numpy.save.",
         path);
  }
  if (bytes.view.starts_with("\x93NUMPY") || lowercase(path).ends_with(".npy")) return {"", read_npy(path)};
  NamedTensor named = onnx::read_tensor(path);
  if (std::find(names.begin(), names.end(), named.name) == names.end()) named.name.clear();
  return named;
}

}  // namespace outpace
