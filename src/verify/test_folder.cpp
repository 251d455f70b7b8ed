#include "verify/test_folder.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "engine/tensor_file.h"

namespace outpace {
namespace {

namespace fs = std::filesystem;

std::vector<NamedTensor> read_numbered(const fs::path& folder, std::string_view stem,
                                       const std::vector<std::string>& names) {
  std::vector<NamedTensor> tensors;
  while (true) {
    const fs::path path = folder / fmt::format("{}_{}.pb", stem, tensors.size());
    if (!fs::exists(path)) return tensors;
    tensors.push_back(read_tensor_file(path.string(), names));
  }
}

// Files are in graph order, unless their tensors' names say otherwise.
std::vector<Tensor> read_outputs(const std::string& path, const onnx::Source& source) {
  const std::vector<std::string> names = transformed(source.graph.outputs, &onnx::ValueInfo::name);
  const std::vector<NamedTensor> files = read_numbered(path, "output", names);
  if (files.size() != names.size()) {
    fail(ErrorKind::bad_input, "{} holds {} but the model has {}. Give it an output_N.pb for each.", path,
         counted(files.size(), "output"), names.size());
  }
  std::vector<Tensor> outputs;
  for (size_t i = 0; i < names.size(); ++i) {
    const auto named = std::ranges::find(files, names[i], &NamedTensor::name);
    outputs.push_back(named != files.end() ? named->tensor : files[i].tensor);
  }
  return outputs;
}

}  // namespace

std::vector<std::string> data_sets_in(const std::string& folder) {
  std::vector<std::string> paths;
  std::error_code not_a_folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, not_a_folder)) {
    if (entry.path().filename().string().starts_with("test_data_set_") && entry.is_directory()) {
      paths.push_back(entry.path().string());
    }
  }
  std::ranges::sort(paths, {}, [](const std::string& path) { return std::pair(path.size(), path); });
  return paths;
}

DataSet read_data_set(const std::string& path, const onnx::Source& source) {
  return {fs::path(path).filename().string(), read_numbered(path, "input", Signature(source).all_names()),
          read_outputs(path, source)};
}

}  // namespace outpace
