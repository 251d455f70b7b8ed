#include "hosts/onnxruntime/context_nodes.h"

#include <filesystem>
#include <limits>

#include "hosts/onnxruntime/graph_reader.h"
#include "onnx/format/wire/data_folder.h"

namespace outpace::provider {
namespace {

template <typename T>
T attribute_of(Ort::ConstNode node, const std::string& name, T value) {
  Ort::ConstOpAttr attribute;
  if (node.GetAttributeByName(name, attribute).IsOK() && attribute != nullptr)
    Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

}  // namespace

bool is_our_context_node(Ort::ConstNode node) {
  return node.GetOperatorType() == "EPContext" && attribute_of<std::string>(node, "source", "") == kName;
}

ModelFile read_context_node(Ort::ConstNode node, const std::string& model_path) {
  auto content = attribute_of<std::string>(node, "ep_cache_context", "");
  if (attribute_of<int64_t>(node, "embed_mode", 1) != 0)
    return read_model_bytes(Bytes::from(std::move(content)), "");
  using onnx::wire::DataFolder;
  const DataFolder folder = model_path.empty() ? DataFolder() : DataFolder::of(model_path);
  return read_model_bytes(map_file(folder.file_at(content, node.GetName())), "");
}

Ort::Node make_context_node(Ort::ConstNode fused, const outpace_engine& engine, const std::string& path) {
  const Engine& built = *engine.engine;
  const int64_t is_embedded = path.empty() ? 1 : 0;
  if (!path.empty()) built.save(path);
  const std::string content = path.empty()
                                  ? encode_sections(engine_file_sections(built.source(), built.saved_build()))
                                  : std::filesystem::path(path).filename().string();
  if (content.size() > std::numeric_limits<int>::max())
    fail(ErrorKind::bad_input, "the engine is too large to embed. Set ep.context_embed_mode to 0.");

  std::vector<Ort::OpAttr> attributes;
  attributes.emplace_back("source", kName, static_cast<int>(std::string_view(kName).size()),
                          ORT_OP_ATTR_STRING);
  attributes.emplace_back("embed_mode", &is_embedded, 1, ORT_OP_ATTR_INT);
  attributes.emplace_back("ep_cache_context", content.data(), static_cast<int>(content.size()),
                          ORT_OP_ATTR_STRING);
  const onnx::SourceNode ends = read_connections(fused);
  return {"EPContext", "com.microsoft", ends.name, ends.inputs, ends.outputs, attributes};
}

}  // namespace outpace::provider
