#include "onnx/format/wire/data_folder.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"

namespace outpace::onnx::wire {
namespace {

namespace fs = std::filesystem;

bool leaves_its_folder(std::string location) {
  std::replace(location.begin(), location.end(), '\\', '/');
  return location.empty() || location.front() == '/' || location.find('\0') != std::string::npos ||
         ("/" + location + "/").find("/../") != std::string::npos;
}

fs::path resolved(const fs::path& path) {
  std::error_code missing;
  return fs::canonical(path, missing);
}

bool is_below(const fs::path& path, const fs::path& folder) {
  return !folder.empty() && std::ranges::mismatch(folder, path).in1 == folder.end();
}

// A model hub's cache holds folders of links, whose targets are in a folder "blobs" further up.
bool is_cached_blob(const fs::path& target, fs::path folder) {
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (is_below(target, folder.parent_path() / "blobs")) return true;
  }
  return false;
}

}  // namespace

DataFolder DataFolder::of(const std::string& model_file) {
  const size_t slash = model_file.rfind('/');
  return {slash == std::string::npos ? "." : model_file.substr(0, std::max<size_t>(slash, 1)), model_file};
}

std::string DataFolder::file_at(const std::string& location, const std::string& tensor) const {
  if (leaves_its_folder(location)) {
    fail(ErrorKind::invalid_model,
         "tensor '{}' keeps its data at '{}', which is not inside the model's folder", tensor, location);
  }
  if (path.empty()) {
    fail(ErrorKind::bad_input, "tensor '{}' keeps its data in the file '{}'; load the model by its path",
         tensor, location);
  }
  std::string file = path + "/" + location;
  const fs::path target = resolved(file), folder = resolved(path);
  if (target.empty()) return file;
  if (!is_below(target, folder) && !is_below(target, resolved(model_file).parent_path()) &&
      !is_cached_blob(target, folder)) {
    fail(
        ErrorKind::invalid_model,
        "tensor '{}' keeps its data at '{}', which links to '{}' and so is not inside the model's folder. If "
        "that file is the model's, move it there, or put the model beside it.",
        tensor, location, target.string());
  }
  if (std::error_code unreadable; !fs::is_regular_file(target, unreadable))
    fail(ErrorKind::invalid_model, "tensor '{}' keeps its data at '{}', which is not a file", tensor,
         location);
  return file;
}

}  // namespace outpace::onnx::wire
