#include "engine/tensor_file.h"

#include <algorithm>

#include "base/error.h"
#include "base/npy.h"
#include "base/spelling.h"
#include "base/zip_archive.h"
#include "onnx/format/foreign_file.h"

namespace outpace {
namespace {

constexpr std::string_view kNpyEnding = ".npy";

bool is_among(const std::string& name, const std::vector<std::string>& names) {
  return std::ranges::find(names, name) != names.end();
}

// As numpy.savez names the arrays that it is given by position, in the order in which it writes them.
bool is_positional_key(std::string_view key) {
  constexpr std::string_view kPrefix = "arr_";
  return key.starts_with(kPrefix) && key.find_first_not_of("0123456789", kPrefix.size()) == key.npos;
}

std::vector<NamedTensor> arrays_in(const ZipArchive& archive, const std::vector<std::string>& names,
                                   std::vector<std::string>& unused) {
  std::vector<NamedTensor> arrays;
  const std::vector<std::string>& members = archive.names();
  for (size_t index = 0; index < members.size(); ++index) {
    if (!members[index].ends_with(kNpyEnding)) continue;
    const std::string key = members[index].substr(0, members[index].size() - kNpyEnding.size());
    if (is_among(key, names) || is_positional_key(key) || members.size() == 1) {
      arrays.push_back({key, parse_npy(archive.unpack(index).view)});
    } else {
      unused.push_back(key);
    }
  }
  return arrays;
}

std::string guess_for(const std::vector<std::string>& unused, const std::vector<std::string>& names) {
  for (const std::string& key : unused) {
    if (const std::string guess = guess_among(key, names); !guess.empty())
      return fmt::format(" There is no input '{}'. {}", key, guess.substr(0, guess.size() - 1));
  }
  return "";
}

std::vector<NamedTensor> parse_npz(std::string_view bytes, const std::vector<std::string>& names,
                                   std::vector<std::string>& unused) {
  std::vector<NamedTensor> arrays = arrays_in(ZipArchive(bytes), names, unused);
  if (!arrays.empty()) return arrays;
  if (unused.empty()) fail(ErrorKind::bad_input, "{}", onnx::why_not_a_tensor(bytes));
  fail(ErrorKind::bad_input,
       "its arrays are named {}, and none as an input. Save them under the names: {}.{}", first_few(unused),
       joined(names), guess_for(unused, names));
}

NamedTensor parse_other_file(const Bytes& bytes, const std::string& path) {
  try {
    return onnx::read_tensor(bytes, path);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_input) throw;
    const std::string kind = onnx::why_not_a_tensor(bytes.view);
    if (!kind.empty()) fail(ErrorKind::bad_input, "{}", kind);
    if (lowercase(path).ends_with(".pb")) throw;
    fail(ErrorKind::bad_input,
         "it is not a .npy, .npz or ONNX .pb file. If it holds raw values, read them with numpy.fromfile and "
         "save them with numpy.save");
  }
}

}  // namespace

bool starts_as_numpy_file(std::string_view bytes) {
  return starts_as_npy(bytes) || starts_as_zip_archive(bytes);
}

std::vector<NamedTensor> read_tensors(const std::string& path, const std::vector<std::string>& names,
                                      std::vector<std::string>& notes) {
  const Bytes bytes = map_file(path);
  std::vector<NamedTensor> tensors;
  std::vector<std::string> unused;
  try {
    if (starts_as_zip_archive(bytes.view)) {
      tensors = parse_npz(bytes.view, names, unused);
    } else {
      tensors = {starts_as_npy(bytes.view) ? NamedTensor{"", parse_npy(bytes.view)}
                                           : parse_other_file(bytes, path)};
    }
  } catch (const Error& error) {
    const ErrorKind kind = error.kind() == ErrorKind::invalid_model ? ErrorKind::bad_input : error.kind();
    fail(kind, "cannot read '{}': {}", path, error.what());
  }
  if (!unused.empty()) {
    notes.push_back(fmt::format("these arrays of '{}' are not used: {}.{}", path, first_few(unused),
                                guess_for(unused, names)));
  }
  for (NamedTensor& tensor : tensors) {
    if (!is_among(tensor.name, names)) tensor.name.clear();
  }
  return tensors;
}

NamedTensor read_tensor_file(const std::string& path, const std::vector<std::string>& names) {
  std::vector<std::string> ignored;
  std::vector<NamedTensor> tensors = read_tensors(path, names, ignored);
  if (tensors.size() > 1) {
    fail(ErrorKind::bad_input, "'{}' holds {} arrays where one is needed. Save that one by itself.", path,
         tensors.size());
  }
  return std::move(tensors.front());
}

}  // namespace outpace
