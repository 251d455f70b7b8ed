#include "engine/model_file.h"

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "base/error.h"
#include "base/spelling.h"
#include "engine/signature.h"
#include "onnx/format/reader.h"
#include "onnx/format/writer.h"

namespace outpace {
namespace {

// Tags are part of the format: add new ones, and never change what one means.
constexpr const char* kSource = "source";
constexpr const char* kRelease = "release";
constexpr const char* kDeviceKind = "device-kind";
constexpr const char* kDeviceName = "device-name";
constexpr const char* kPrecision = "precision";
constexpr const char* kDisabled = "disabled";
constexpr const char* kUntuned = "untuned";
constexpr const char* kShapes = "shapes";
constexpr const char* kBlob = "blob";
constexpr const char* kPinned = "pinned";
constexpr const char* kPromotedExact = "promoted-exact";
constexpr const char* kPromotedRange = "promoted-range";
constexpr const char* kCustomOperator = "custom-operator";
constexpr const char* kRangeFrom = "range-from";
constexpr const char* kRangeTo = "range-to";
constexpr const char* kKernel = "kernel";
constexpr const char* kQuantization = "quantization";

// A line for each input, in graph order, so that no name needs escaping.
std::string shapes_text(const Signature& signature, const InputShapes& shapes) {
  std::string text;
  for (const std::string& name : signature.input_names()) text += to_string(shapes.at(name)) + "\n";
  return text;
}

InputShapes shapes_from(const Signature& signature, std::string_view text, const std::string& path) {
  std::istringstream lines{std::string(text)};
  InputShapes shapes;
  for (const std::string& name : signature.input_names()) {
    std::string line;
    if (!std::getline(lines, line)) fail_as_damaged(path, "an input has no shape");
    shapes[name] = parse_shape(line);
  }
  return shapes;
}

SavedBuild saved_build_from(const SectionFile& file, const Signature& signature, const std::string& path) {
  SavedBuild build{.format_version = file.format_version};
  for (const auto& [tag, content] : file.sections) {
    if (tag == kRelease) build.release = content.view;
    if (tag == kDeviceKind) build.device_kind = content.view;
    if (tag == kDeviceName) build.device_name = content.view;
    if (tag == kPrecision) build.precision = content.view;
    if (tag == kQuantization) build.quantization = find_quantization(content.view);
    if (tag == kDisabled) build.disabled.emplace(content.view);
    if (tag == kCustomOperator) build.custom_operators.emplace(content.view);
    if (tag == kUntuned) build.tuned = false;
    if (tag == kPinned) build.float32.pinned.emplace(content.view);
    read_promotion({tag, content}, build.float32.promoted);
    if (tag == kShapes) build.programs.push_back({shapes_from(signature, content.view, path), {}});
    if (tag == kBlob && !build.programs.empty()) build.programs.back().blobs.push_back(content);
    if (tag == kRangeFrom || tag == kRangeTo) {
      const InputShapes shapes = shapes_from(signature, content.view, path);
      if (tag == kRangeFrom) build.ranges.push_back({shapes, shapes});
      if (!build.ranges.empty()) build.ranges.back().highest = shapes;
    }
    if (const size_t end = content.view.find('\n'); tag == kKernel && end != std::string_view::npos)
      (build.kernels[std::string(content.view.substr(0, end))] = content).view.remove_prefix(end + 1);
  }
  return build;
}

ModelFile read_engine_file(const Bytes& bytes, const std::string& path) {
  const SectionFile file = read_sections(bytes, path);
  const auto model = std::find_if(file.sections.begin(), file.sections.end(),
                                  [](const Section& section) { return section.tag == kSource; });
  if (model == file.sections.end()) fail_as_damaged(path, "it holds no model");
  onnx::Source source = onnx::unpack_model(model->content);
  SavedBuild build = saved_build_from(file, Signature(source), path);
  return {std::move(source), std::move(build)};
}

std::string model_in_folder(const std::filesystem::path& folder) {
  std::error_code unreadable;
  if (std::filesystem::exists(folder / kModelInFolder, unreadable)) return folder / kModelInFolder;
  if (std::filesystem::exists(folder / "saved_model.pb", unreadable)) {
    fail(ErrorKind::invalid_model, "{} is a TensorFlow SavedModel. Convert it with tf2onnx.",
         folder.string());
  }
  std::set<std::string> models;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    if (entry.path().extension() == ".onnx") models.insert(entry.path().filename());
  }
  fail(ErrorKind::bad_input, "{} is a folder with no model.onnx. Name an ONNX file or an engine file.{}",
       folder.string(), models.empty() ? "" : " It holds " + first_few({models.begin(), models.end()}) + ".");
}

}  // namespace

ModelFile read_model_file(const std::string& path) {
  std::error_code unreadable;
  if (std::filesystem::is_directory(path, unreadable))
    return {onnx::read_model(model_in_folder(path)), std::nullopt};
  const Bytes bytes = map_file(path);
  if (starts_as_engine_file(bytes.view)) return read_engine_file(bytes, path);
  return {onnx::read_model_at(path, bytes), std::nullopt};
}

ModelFile read_model_bytes(const Bytes& bytes, const std::string& folder) {
  if (starts_as_engine_file(bytes.view)) return read_engine_file(bytes, "the data");
  return {onnx::read_model(bytes, folder), std::nullopt};
}

// The reason is one line, and the name may be any text.
void write_promotions(const Promotions& promotions, std::vector<SectionToWrite>& sections) {
  for (const auto& [name, promotion] : promotions)
    sections.push_back(
        text_section(promotion.exact ? kPromotedExact : kPromotedRange, promotion.reason + "\n" + name));
}

void read_promotion(const Section& section, Promotions& promotions) {
  if (section.tag != kPromotedExact && section.tag != kPromotedRange) return;
  const std::string text(section.content.view);
  const size_t end = text.find('\n');
  promotions[text.substr(end + 1)] = {text.substr(0, end), section.tag == kPromotedExact};
}

std::vector<SectionToWrite> engine_file_sections(const onnx::Source& source, const SavedBuild& build) {
  std::vector<SectionToWrite> sections = {
      text_section(kRelease, build.release), text_section(kDeviceKind, build.device_kind),
      text_section(kDeviceName, build.device_name), text_section(kPrecision, build.precision)};
  for (const std::string& name : build.disabled) sections.push_back(text_section(kDisabled, name));
  for (const std::string& pattern : build.float32.pinned) sections.push_back(text_section(kPinned, pattern));
  write_promotions(build.float32.promoted, sections);
  for (const std::string& name : build.custom_operators)
    sections.push_back(text_section(kCustomOperator, name));
  if (build.quantization)
    sections.push_back(text_section(kQuantization, std::string(name_of(*build.quantization))));
  if (!build.tuned) sections.push_back({kUntuned, {}});
  const Signature signature(source);
  for (const SavedPrograms& program : build.programs) {
    sections.push_back(text_section(kShapes, shapes_text(signature, program.shapes)));
    for (const Bytes& blob : program.blobs) sections.push_back({kBlob, {blob}});
  }
  for (const ShapeRange& range : build.ranges) {
    sections.push_back(text_section(kRangeFrom, shapes_text(signature, range.lowest)));
    sections.push_back(text_section(kRangeTo, shapes_text(signature, range.highest)));
  }
  for (const auto& [name, code] : build.kernels)
    sections.push_back({kKernel, {Bytes::from(name + "\n"), code}});
  sections.push_back({kSource, onnx::pack_model(source)});
  return sections;
}

}  // namespace outpace
