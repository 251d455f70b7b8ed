#include "hosts/onnxruntime/graph_reader.h"

#include <cstring>
#include <set>

namespace outpace::provider {
namespace {

using Values = std::vector<Ort::ConstValueInfo>;

onnx::SourceGraph read_graph(Ort::ConstGraph graph, const Values& inputs, const Values& outputs,
                             bool takes_outer_constants);

std::string domain_of(const std::string& name) { return name == "ai.onnx" ? "" : name; }

Values without_omitted(Values values) {
  std::erase_if(values, [](const OrtValueInfo* value) { return value == nullptr; });
  return values;
}

std::vector<std::string> names_of(const Values& values) {
  std::vector<std::string> names;
  for (const Ort::ConstValueInfo& value : values) names.push_back(value != nullptr ? value.GetName() : "");
  return names;
}

onnx::StoredTensor read_tensor(std::string name, Ort::ConstValue value) {
  const auto info = value.GetTensorTypeAndShapeInfo();
  onnx::StoredTensor stored{std::move(name), static_cast<onnx::ElementType>(info.GetElementType()),
                            info.GetShape()};
  if (stored.type == onnx::ElementType::string) {
    for (size_t index = 0; index < info.GetElementCount(); ++index)
      stored.strings.push_back(value.GetStringTensorElement(index));
    return stored;
  }
  const auto bytes = static_cast<int64_t>(value.GetTensorSizeInBytes());
  const std::optional<DType> dtype = onnx::dtype_of(stored.type);
  stored.data = dtype ? Tensor(*dtype, stored.shape) : Tensor(DType::u8, {bytes});
  if (bytes > 0) std::memcpy(stored.data.bytes(), value.GetTensorRawData(), bytes);
  return stored;
}

template <typename T>
T one_of(Ort::ConstOpAttr attribute) {
  T value{};
  Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

template <typename T>
std::vector<T> list_of(Ort::ConstOpAttr attribute) {
  std::vector<T> values;
  Ort::ThrowOnError(attribute.GetValueArray(values));
  return values;
}

onnx::Attribute read_attribute(Ort::ConstOpAttr attribute) {
  switch (attribute.GetType()) {
    case ORT_OP_ATTR_INT: return one_of<int64_t>(attribute);
    case ORT_OP_ATTR_INTS: return list_of<int64_t>(attribute);
    case ORT_OP_ATTR_FLOAT: return one_of<float>(attribute);
    case ORT_OP_ATTR_FLOATS: return list_of<float>(attribute);
    case ORT_OP_ATTR_STRING: return one_of<std::string>(attribute);
    case ORT_OP_ATTR_STRINGS: return list_of<std::string>(attribute);
    case ORT_OP_ATTR_TENSOR: {
      Ort::Value value;
      Ort::ThrowOnError(attribute.GetTensorAttributeAsOrtValue(value));
      return read_tensor("", value.GetConst());
    }
    default:
      fail(ErrorKind::unsupported, "onnxruntime cannot pass on the attribute '{}'", attribute.GetName());
  }
}

onnx::SourceNode read_node(Ort::ConstNode node) {
  onnx::SourceNode read = read_connections(node);
  for (const Ort::ConstOpAttr& attribute : node.GetAttributes()) {
    if (attribute.GetType() != ORT_OP_ATTR_GRAPH)
      read.attributes[attribute.GetName()] = read_attribute(attribute);
  }
  for (const auto& [name, graph] : node.GetSubgraphs()) {
    read.attributes[name] = std::make_shared<const onnx::SourceGraph>(
        read_graph(graph, graph.GetInputs(), graph.GetOutputs(), /*takes_outer_constants=*/false));
  }
  return read;
}

onnx::SourceGraph read_graph(Ort::ConstGraph graph, const Values& inputs, const Values& outputs,
                             bool takes_outer_constants) {
  onnx::SourceGraph read{.name = graph.GetName()};
  std::set<std::string> defined;
  for (const Ort::ConstValueInfo& input : inputs)
    defined.insert(read.inputs.emplace_back(read_value(input)).name);
  const auto take_if_constant = [&](Ort::ConstValueInfo value) {
    if (!value.IsConstantInitializer() || (value.IsFromOuterScope() && !takes_outer_constants)) return;
    if (!defined.insert(value.GetName()).second) return;
    Ort::ConstValue tensor;
    Ort::ThrowOnError(value.GetInitializer(tensor));
    read.initializers.push_back(read_tensor(value.GetName(), tensor));
  };
  for (const Ort::ConstNode& node : graph.GetNodes()) {
    read.nodes.push_back(read_node(node));
    for (const Ort::ConstValueInfo& value : values_read_by(node)) take_if_constant(value);
  }
  for (const Ort::ConstValueInfo& output : outputs) {
    take_if_constant(output);
    read.outputs.emplace_back(read_value(output)).dims.reset();  // which a file may misstate
  }
  return read;
}

}  // namespace

onnx::ValueInfo read_value(Ort::ConstValueInfo value) {
  onnx::ValueInfo info{.name = value.GetName()};
  const OrtTypeInfo* found = nullptr;
  if (!Ort::Status(Ort::GetApi().GetValueInfoTypeInfo(value, &found)).IsOK() || found == nullptr) return info;
  const Ort::ConstTypeInfo type(found);
  if (type.GetONNXType() != ONNX_TYPE_TENSOR) return info;
  const auto tensor = type.GetTensorTypeAndShapeInfo();
  info.type = static_cast<onnx::ElementType>(tensor.GetElementType());
  if (!tensor.HasShape()) return info;
  const std::vector<const char*> symbols = tensor.GetSymbolicDimensions();
  std::vector<onnx::Dim>& dims = info.dims.emplace();
  for (const int64_t extent : tensor.GetShape()) {
    dims.push_back(extent >= 0 ? onnx::Dim(extent) : onnx::Dim(symbols[dims.size()]));
  }
  return info;
}

onnx::SourceNode read_connections(Ort::ConstNode node) {
  return {.op_type = node.GetOperatorType(),
          .inputs = names_of(node.GetInputs()),
          .outputs = names_of(node.GetOutputs()),
          .name = node.GetName(),
          .domain = domain_of(node.GetDomain())};
}

std::vector<Ort::ConstValueInfo> values_read_by(Ort::ConstNode node) {
  std::vector<Ort::ConstValueInfo> values = node.GetInputs();
  for (const Ort::ConstValueInfo& value : node.GetImplicitInputs()) values.push_back(value);
  return without_omitted(std::move(values));
}

std::vector<Ort::ConstValueInfo> values_written_by(Ort::ConstNode node) {
  return without_omitted(node.GetOutputs());
}

onnx::Source read_piece(Ort::ConstGraph graph, Ort::ConstNode fused) {
  onnx::Source source;
  for (const auto& [domain, version] : graph.GetOperatorSets()) source.opsets[domain_of(domain)] = version;
  source.graph = read_graph(graph, fused.GetInputs(), fused.GetOutputs(), /*takes_outer_constants=*/true);
  return source;
}

}  // namespace outpace::provider
