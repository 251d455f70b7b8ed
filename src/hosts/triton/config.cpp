#include "hosts/triton/config.h"

#include <algorithm>
#include <map>
#include <regex>

#include "base/error.h"
#include "onnx/import/importer.h"

namespace outpace::triton {
namespace {

using nlohmann::json;

constexpr int kDefaultBatch = 32;

// An open first axis may as well be time, so we go by the exporter's name for it. Dynamic quantization takes
// its scale from all rows, which would make an answer depend on other clients' requests.
bool rows_are_independent(const onnx::Source& source) {
  const auto is_batched = [](const onnx::ValueInfo& port) {
    static const std::regex kBatch(".*batch.*|n|b|bs", std::regex::icase);
    constexpr size_t kLongestName = 64;
    return port.dims && !port.dims->empty() &&
           std::regex_match(port.dims->front().symbol.substr(0, kLongestName), kBatch);
  };
  return std::ranges::all_of(onnx::declared_inputs(source), is_batched) &&
         std::ranges::all_of(source.graph.outputs, is_batched) &&
         std::ranges::none_of(source.graph.nodes, [](const onnx::SourceNode& node) {
           return node.op_type.starts_with("DynamicQuantize");
         });
}

const json* entry_named(const json& entries, const std::string& name) {
  for (const json& entry : entries) {
    if (entry.at("name") == name) return &entry;
  }
  return nullptr;
}

json entry_for(const onnx::ValueInfo& port, bool is_batched) {
  if (!port.dims)
    fail(ErrorKind::bad_input, "the model does not give the rank of '{}'. Describe it in config.pbtxt.",
         port.name);
  if (is_batched && (port.dims->empty() || port.dims->front().is_fixed()))
    fail(ErrorKind::bad_input, "max_batch_size is above 0, but '{}' has the shape {}.", port.name,
         onnx::to_string(*port.dims));
  json entry = {{"name", port.name}, {"data_type", "TYPE_" + type_name(port.type)}, {"dims", json::array()}};
  for (size_t axis = is_batched ? 1 : 0; axis < port.dims->size(); ++axis)
    entry["dims"].push_back((*port.dims)[axis].extent);
  if (entry["dims"].empty()) {  // Triton has no scalars
    entry["dims"].push_back(1);
    if (is_batched) entry["reshape"]["shape"] = json::array();
  }
  return entry;
}

void check_entries(const json& entries, const std::vector<onnx::ValueInfo>& ports, std::string_view kind) {
  for (const json& entry : entries) {
    const std::string name = entry.at("name"), type = entry.at("data_type");
    const auto port = std::ranges::find(ports, name, &onnx::ValueInfo::name);
    if (port == ports.end()) fail(ErrorKind::bad_input, "the model has no {} '{}'.", kind, name);
    if (type != "TYPE_" + type_name(port->type))
      fail(ErrorKind::bad_input, "the {} '{}' is TYPE_{}, not {}.", kind, name, type_name(port->type), type);
  }
}

}  // namespace

std::string type_name(onnx::ElementType type) {
  using enum onnx::ElementType;
  static const std::map<onnx::ElementType, const char*> kNames = {
      {boolean, "BOOL"}, {u8, "UINT8"},  {u16, "UINT16"}, {u32, "UINT32"}, {u64, "UINT64"},
      {i8, "INT8"},      {i16, "INT16"}, {i32, "INT32"},  {i64, "INT64"},  {f16, "FP16"},
      {f32, "FP32"},     {f64, "FP64"},  {bf16, "BF16"}};
  if (!kNames.contains(type))
    fail(ErrorKind::unsupported, "a tensor of type {} cannot be served.", onnx::name_of(type));
  return kNames.at(type);
}

void complete_config(json& config, const onnx::Source& source) {
  // A configuration that lists tensors has decided whether their shapes begin with a batch.
  const bool is_open =
      config.value("max_batch_size", 0) == 0 && config["input"].empty() && config["output"].empty();
  if (is_open && rows_are_independent(source)) config["max_batch_size"] = kDefaultBatch;
  const bool is_batched = config.value("max_batch_size", 0) > 0;
  if (is_batched && !config.contains("dynamic_batching") && !config.contains("sequence_batching") &&
      rows_are_independent(source))
    config["dynamic_batching"] = json::object();
  for (const onnx::ValueInfo& input : onnx::declared_inputs(source)) {
    if (entry_named(config["input"], input.name) == nullptr)
      config["input"].push_back(entry_for(input, is_batched));
  }
  if (!config["output"].empty()) return;
  for (const onnx::ValueInfo& output : source.graph.outputs)
    config["output"].push_back(entry_for(output, is_batched));
}

void check_config(const json& config, const onnx::Source& source) {
  const std::vector<onnx::ValueInfo> inputs = onnx::declared_inputs(source);
  check_entries(config.at("input"), inputs, "input");
  check_entries(config.at("output"), source.graph.outputs, "output");
  for (const onnx::ValueInfo& input : inputs) {
    if (entry_named(config.at("input"), input.name) == nullptr)
      fail(ErrorKind::bad_input, "the configuration lacks the model's input '{}'.", input.name);
  }
}

}  // namespace outpace::triton
