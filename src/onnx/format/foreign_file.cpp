#include "onnx/format/foreign_file.h"

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <optional>
#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "base/zip_archive.h"
#include "onnx/format/wire/schema.h"

namespace outpace::onnx {
namespace {

struct ForeignKind {
  std::string_view name, model_remedy;
  std::string_view tensor_remedy = "save the array with numpy.save";
};

constexpr std::string_view kExportFirst = "export the model to ONNX first";
constexpr std::string_view kUnpackFirst = "unpack it first";
constexpr std::string_view kModelFirst = "name the model first, and give tensors as its inputs";
constexpr std::string_view kDecodeFirst =
    "give it by a name that ends in .jpg or .png, or decode it and save it with numpy.save";
constexpr std::string_view kConvertTensorFlow = "convert it with tf2onnx";

constexpr ForeignKind kPyTorchFile{"a PyTorch checkpoint",
                                   "load it in PyTorch, and export the model with torch.onnx.export",
                                   "load it in PyTorch, and save tensor.numpy() with numpy.save"};
constexpr ForeignKind kTensorRtPlan{"a TensorRT plan",
                                    "only TensorRT runs those, so name the ONNX file that it was built from"};

struct FileMark {
  size_t offset;
  std::string_view bytes;
  ForeignKind kind;
};

constexpr FileMark kFileMarks[] = {
    {0, "ftrt", kTensorRtPlan},
    {0, "ptrt", kTensorRtPlan},
    {0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46", kPyTorchFile},  // as torch.save wrote before 1.6
    {0, "\x80\x02", {"a Python pickle", kExportFirst}},
    {0, "\x80\x03", {"a Python pickle", kExportFirst}},
    {0, "\x80\x04", {"a Python pickle", kExportFirst}},
    {0, "\x80\x05", {"a Python pickle", kExportFirst}},
    {0, "\x89HDF", {"an HDF5 file, such as a Keras model", kConvertTensorFlow}},
    {0, "GGUF", {"a GGUF file", "export the original model to ONNX"}},
    {4, "TFL3", {"a TensorFlow Lite model", kConvertTensorFlow}},
    {4, "ORTM", {"in onnxruntime's own format", "name the ONNX file that it was made from"}},
    {0, "\x89OUTPACE", {"an engine file", "", kModelFirst}},
    {0, "\x93NUMPY", {"a NumPy array", kModelFirst}},
    {0, "\x89PNG", {"a PNG image", kModelFirst, kDecodeFirst}},
    {0, "\xff\xd8\xff", {"a JPEG image", kModelFirst, kDecodeFirst}},
    {0, "\x1f\x8b", {"compressed with gzip", kUnpackFirst, kUnpackFirst}},
    {257, "ustar", {"a tar archive", kUnpackFirst, kUnpackFirst}},
    {7, {"\0{\"", 3}, {"a safetensors file, which holds no graph", kExportFirst}},
};

bool holds_at(std::string_view bytes, size_t offset, std::string_view mark) {
  return offset <= bytes.size() && bytes.substr(offset).starts_with(mark);
}

// Ultralytics puts a length and that much JSON before the plan.
bool is_prefixed_plan(std::string_view bytes) {
  uint32_t length = 0;
  if (!holds_at(bytes, sizeof length, "{")) return false;
  std::memcpy(&length, bytes.data(), sizeof length);
  return holds_at(bytes, sizeof length + length, "ftrt") || holds_at(bytes, sizeof length + length, "ptrt");
}

ForeignKind kind_of_archive(std::string_view bytes) {
  std::vector<std::string> members;
  try {
    members = ZipArchive(bytes).names();
  } catch (const Error&) {
    return {"a ZIP archive that cannot be opened", "it may be a checkpoint that was cut short"};
  }
  const auto has = [&](std::string_view ending) {
    return std::ranges::any_of(members, [&](const std::string& member) { return member.ends_with(ending); });
  };
  if (has("/data.pkl") || has("/archive_format")) return kPyTorchFile;
  if (has("model.weights.h5")) return {"a Keras model", kConvertTensorFlow};
  if (has(".npy") && !has(".onnx")) return {"an archive of NumPy arrays", kModelFirst};
  return {"a ZIP archive", kUnpackFirst, kUnpackFirst};
}

// Whether `wanted` is found by following the numbers of nested fields, before any damage.
bool holds_text(protozero::pbf_reader message, const uint32_t* path, const uint32_t* end,
                std::string_view wanted) {
  try {
    while (message.next(*path, protozero::pbf_wire_type::length_delimited)) {
      const protozero::data_view field = message.get_view();
      if (path + 1 == end ? std::string_view(field.data(), field.size()) == wanted
                          : holds_text(protozero::pbf_reader(field), path + 1, end, wanted))
        return true;
    }
  } catch (const protozero::exception&) {
    return false;
  }
  return false;
}

// The path leads to the `op` of a GraphDef's nodes.
bool has_tensorflow_input(std::string_view bytes, std::initializer_list<uint32_t> path) {
  return holds_text({bytes.data(), bytes.size()}, path.begin(), path.end(), "Placeholder");
}

// A ModelProto starts with its version. Gives the end of the field that holds its graph, even past the bytes.
std::optional<uint64_t> end_of_graph(std::string_view bytes) {
  if (!bytes.starts_with('\x08')) return std::nullopt;
  try {
    protozero::pbf_reader message(bytes.data(), bytes.size());
    if (!message.next(wire::model::graph, protozero::pbf_wire_type::length_delimited)) return std::nullopt;
    const char* position = message.data().data();
    const auto length =
        static_cast<uint32_t>(protozero::decode_varint(&position, bytes.data() + bytes.size()));
    return uint64_t{length} + (position - bytes.data());
  } catch (const protozero::exception&) {
    return std::nullopt;
  }
}

// A TensorProto starts with its extents, and then has a number where a model has its producer's name.
bool starts_as_tensor(std::string_view bytes) {
  try {
    protozero::pbf_reader message(bytes.data(), bytes.size());
    for (; message.next() && message.wire_type() == protozero::pbf_wire_type::varint; message.skip()) {
      if (message.tag() != wire::tensor::dims) return message.tag() == wire::tensor::data_type;
    }
  } catch (const protozero::exception&) {
    return false;
  }
  return false;
}

std::optional<ForeignKind> kind_of_binary(std::string_view bytes) {
  for (const FileMark& mark : kFileMarks) {
    if (holds_at(bytes, mark.offset, mark.bytes)) return mark.kind;
  }
  if (is_prefixed_plan(bytes)) return kTensorRtPlan;
  if (starts_as_zip_archive(bytes)) return kind_of_archive(bytes);
  if (has_tensorflow_input(bytes, {1, 2})) return {{"a TensorFlow graph", kConvertTensorFlow}};
  if (has_tensorflow_input(bytes, {2, 2, 1, 2})) return {{"a TensorFlow SavedModel", kConvertTensorFlow}};
  return std::nullopt;
}

// The start of a text, without a byte-order mark and leading space. Nothing for other bytes.
std::string_view start_of_text(std::string_view bytes) {
  std::string_view start = bytes.substr(bytes.starts_with("\xef\xbb\xbf") ? 3 : 0, 1024);
  constexpr std::string_view kSpace = " \t\r\n";
  const auto is_control = [&](char byte) {
    return static_cast<unsigned char>(byte) < ' ' && kSpace.find(byte) == std::string_view::npos;
  };
  if (std::ranges::any_of(start, is_control)) return {};
  return start.substr(std::min(start.find_first_not_of(kSpace), start.size()));
}

bool is_web_page(std::string_view text) {
  return text.starts_with('<') && (text.find("html") != text.npos || text.find("HTML") != text.npos);
}

std::string quoted_text(std::string_view text) {
  const size_t end = text.find_first_of("\r\n");
  return fmt::format("it is text that starts with '{}'", text.substr(0, std::min<size_t>(end, 60)));
}

std::string why_text_is_no_model(std::string_view text) {
  if (text.substr(0, 32).find("ir_version") != std::string_view::npos)
    return "it is ONNX written as text; read it with onnx.load, and save it under a name that ends in .onnx";
  if (text.starts_with("node {"))
    return fmt::format("it is a TensorFlow graph written as text; {}", kConvertTensorFlow);
  return quoted_text(text) + "; name a binary ONNX file or an engine file";
}

}  // namespace

std::string why_not_fetched(std::string_view bytes) {
  if (bytes.empty()) return "it is empty; copy or download it again";
  const std::string_view text = start_of_text(bytes);
  if (text.starts_with("version https://git-lfs"))
    return "it is a Git LFS pointer; fetch the file with 'git lfs pull'";
  return is_web_page(text) ? "it is an HTML page; download the file itself, not the page that shows it" : "";
}

std::string why_not_a_model(std::string_view bytes) {
  if (std::string reason = why_not_fetched(bytes); !reason.empty()) return reason;
  if (const auto kind = kind_of_binary(bytes); kind && !kind->model_remedy.empty())
    return fmt::format("it is {}; {}", kind->name, kind->model_remedy);
  if (const std::string_view text = start_of_text(bytes); !text.empty()) return why_text_is_no_model(text);
  if (starts_as_tensor(bytes)) return fmt::format("it looks like an ONNX tensor; {}", kModelFirst);
  const std::optional<uint64_t> end = end_of_graph(bytes);
  if (end > bytes.size()) {
    return fmt::format("it is cut short, with {} of at least {} bytes; copy or download it again",
                       bytes.size(), *end);
  }
  return end ? "it is damaged or cut short; copy or download it again"
             : "it is in another format, damaged or cut short; copy it again, or export the model to ONNX";
}

std::string why_not_a_tensor(std::string_view bytes) {
  if (std::string reason = why_not_fetched(bytes); !reason.empty()) return reason;
  if (const auto kind = kind_of_binary(bytes))
    return fmt::format("it is {}; {}", kind->name, kind->tensor_remedy);
  if (const std::string_view text = start_of_text(bytes); !text.empty())
    return quoted_text(text) + "; save the array with numpy.save";
  return end_of_graph(bytes) && !starts_as_tensor(bytes) ? fmt::format("it is an ONNX model; {}", kModelFirst)
                                                         : "";
}

}  // namespace outpace::onnx
