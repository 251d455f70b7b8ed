#include "onnx/format/writer.h"

#include <limits>
#include <protozero/pbf_writer.hpp>
#include <utility>

#include "base/error.h"
#include "base/staged_file.h"
#include "onnx/format/wire/schema.h"

namespace outpace::onnx {
namespace {

using protozero::pbf_writer;
using wire::AttributeType;

constexpr int64_t kLargestMessage = std::numeric_limits<int32_t>::max();
constexpr int64_t kLargestInlineTensor = 1024;  // bytes; shape inference tools cannot see external ones

void add_text(pbf_writer& message, uint32_t field, const std::string& text) {
  if (!text.empty()) message.add_string(field, text);
}

void add_entry(pbf_writer& parent, uint32_t field, const std::string& key, const std::string& value) {
  pbf_writer message(parent, field);
  message.add_string(wire::entry::key, key);
  message.add_string(wire::entry::value, value);
}

void add_opsets(pbf_writer& parent, uint32_t field, const Opsets& opsets) {
  for (const auto& [domain, version] : opsets) {
    pbf_writer message(parent, field);
    message.add_string(wire::opset::domain, domain);
    message.add_int64(wire::opset::version, version);
  }
}

// Built as strings, because a nested writer drops an empty message, and here those have a meaning.
std::string encode_dims(const std::vector<Dim>& dims) {
  std::string encoded;
  for (const Dim& dim : dims) {
    std::string part;
    if (dim.is_fixed()) {
      pbf_writer(part).add_int64(wire::dim::value, dim.extent);
    } else if (!dim.symbol.empty()) {
      pbf_writer(part).add_string(wire::dim::param, dim.symbol);
    }
    pbf_writer(encoded).add_message(wire::shape::dim, part);
  }
  return encoded;
}

void add_value_infos(pbf_writer& parent, uint32_t field, const std::vector<ValueInfo>& infos) {
  for (const ValueInfo& info : infos) {
    pbf_writer message(parent, field);
    message.add_string(wire::value_info::name, info.name);
    if (!info.other_type.empty()) {
      message.add_message(wire::value_info::type, info.other_type);
    } else if (info.type != ElementType::undefined || info.dims) {
      pbf_writer type(message, wire::value_info::type);
      pbf_writer tensor_type(type, wire::type::tensor_type);
      tensor_type.add_int32(wire::tensor_type::elem_type, static_cast<int>(info.type));
      if (info.dims) tensor_type.add_message(wire::tensor_type::shape, encode_dims(*info.dims));
    }
  }
}

// What comes before `size` bytes of a string or message field.
std::string field_header(uint32_t field, size_t size) {
  std::string header;
  const auto wire_type = static_cast<uint32_t>(protozero::pbf_wire_type::length_delimited);
  protozero::add_varint_to_buffer(&header, field << 3 | wire_type);
  protozero::add_varint_to_buffer(&header, size);
  return header;
}

class ModelWriter {
 public:
  // Given a location, large tensors become external data in a file of that name.
  explicit ModelWriter(std::string location = "") : location_(std::move(location)) {}

  const std::vector<Bytes>& external_data() const { return external_data_; }
  int64_t external_size() const { return external_size_; }

  std::string encode(const Source& source, bool with_graph = true) {
    std::string encoded;
    pbf_writer message(encoded);
    message.add_int64(wire::model::ir_version, source.ir_version);
    add_text(message, wire::model::producer_name, source.producer_name);
    add_text(message, wire::model::producer_version, source.producer_version);
    add_text(message, wire::model::domain, source.domain);
    if (source.model_version != 0) message.add_int64(wire::model::model_version, source.model_version);
    add_text(message, wire::model::doc_string, source.doc_string);
    if (with_graph) add_graph({message, wire::model::graph}, source.graph);
    add_opsets(message, wire::model::opset_import, source.opsets);
    for (const auto& [key, value] : source.metadata)
      add_entry(message, wire::model::metadata_props, key, value);
    for (const Function& function : source.functions)
      add_function({message, wire::model::functions}, function);
    return encoded;
  }

  // A model with its weights inside, as pieces that point at the main graph's weights rather than copy them.
  std::vector<Bytes> encode_in_pieces(Source source) {
    std::vector<Bytes> pieces(2);
    size_t weights_size = 0;
    for (StoredTensor& tensor : std::exchange(source.graph.initializers, {})) {
      const auto data = std::make_shared<Tensor>(std::exchange(tensor.data, {}));
      const std::string_view bytes = data->content();
      std::string head;
      add_tensor(pbf_writer(head), tensor);
      if (!bytes.empty()) head += field_header(wire::tensor::raw_data, bytes.size());
      head.insert(0, field_header(wire::graph::initializer, head.size() + bytes.size()));
      weights_size += head.size() + bytes.size();
      pieces.insert(pieces.end(), {Bytes::from(std::move(head)), {bytes, data}});
    }
    std::string graph;
    add_graph(pbf_writer(graph), source.graph);
    pieces[0] =
        Bytes::from(encode(source, false) + field_header(wire::model::graph, graph.size() + weights_size));
    pieces[1] = Bytes::from(std::move(graph));
    return pieces;
  }

 private:
  void add_tensor(pbf_writer message, const StoredTensor& tensor) {
    for (const int64_t extent : tensor.shape) message.add_int64(wire::tensor::dims, extent);
    message.add_int32(wire::tensor::data_type, static_cast<int>(tensor.type));
    for (const std::string& text : tensor.strings) message.add_string(wire::tensor::string_data, text);
    add_text(message, wire::tensor::name, tensor.name);

    const std::string_view bytes = tensor.data.content();
    if (!location_.empty() && bytes.size() > kLargestInlineTensor) {
      add_external_data(message, tensor.data);
    } else if (bytes.size() > kLargestMessage) {
      fail(ErrorKind::unsupported, "tensor '{}' is too large for a protobuf message", tensor.name);
    } else if (!bytes.empty()) {
      message.add_bytes(wire::tensor::raw_data, bytes.data(), bytes.size());
    }
  }

  void add_external_data(pbf_writer& message, const Tensor& tensor) {
    const int64_t offset = round_up(external_size_, wire::kPackedAlignment);
    if (offset > external_size_)
      external_data_.push_back(Bytes::from(std::string(offset - external_size_, '\0')));
    external_data_.push_back({tensor.content(), std::make_shared<Tensor>(tensor)});
    external_size_ = offset + tensor.byte_size();

    add_entry(message, wire::tensor::external_data, "location", location_);
    add_entry(message, wire::tensor::external_data, "offset", std::to_string(offset));
    add_entry(message, wire::tensor::external_data, "length", std::to_string(tensor.byte_size()));
    message.add_int64(wire::tensor::data_location, wire::kExternalLocation);
  }

  void add_graph(pbf_writer message, const SourceGraph& graph) {
    for (const SourceNode& node : graph.nodes) add_node({message, wire::graph::node}, node);
    message.add_string(wire::graph::name, graph.name);
    for (const StoredTensor& tensor : graph.initializers)
      add_tensor({message, wire::graph::initializer}, tensor);
    add_value_infos(message, wire::graph::input, graph.inputs);
    add_value_infos(message, wire::graph::output, graph.outputs);
    add_value_infos(message, wire::graph::value_info, graph.value_infos);
  }

  void add_function(pbf_writer message, const Function& function) {
    message.add_string(wire::function::name, function.name);
    for (const ValueInfo& input : function.body.inputs) message.add_string(wire::function::input, input.name);
    for (const ValueInfo& output : function.body.outputs)
      message.add_string(wire::function::output, output.name);
    for (const std::string& name : function.attribute_names)
      message.add_string(wire::function::attribute, name);
    for (const SourceNode& node : function.body.nodes) add_node({message, wire::function::node}, node);
    add_opsets(message, wire::function::opset_import, function.opsets);
    add_text(message, wire::function::domain, function.domain);
    add_attributes(message, wire::function::attribute_proto, function.attribute_defaults);
    add_value_infos(message, wire::function::value_info, function.body.value_infos);
    add_text(message, wire::function::overload, function.overload);
  }

  void add_node(pbf_writer message, const SourceNode& node) {
    for (const std::string& name : node.inputs) message.add_string(wire::node::input, name);
    for (const std::string& name : node.outputs) message.add_string(wire::node::output, name);
    add_text(message, wire::node::name, node.name);
    message.add_string(wire::node::op_type, node.op_type);
    add_attributes(message, wire::node::attribute, node.attributes);
    add_text(message, wire::node::domain, node.domain);
    add_text(message, wire::node::overload, node.overload);
  }

  void add_attributes(pbf_writer& parent, uint32_t field, const AttributeMap& attributes) {
    for (const auto& [name, value] : attributes) {
      if (const auto* opaque = std::get_if<OpaqueAttribute>(&value)) {
        parent.add_message(field, opaque->serialized);
        continue;
      }
      pbf_writer message(parent, field);
      message.add_string(wire::attribute::name, name);
      const AttributeType type = add_attribute_value(message, value);
      message.add_int32(wire::attribute::type, static_cast<int>(type));
    }
  }

  AttributeType add_attribute_value(pbf_writer& message, const Attribute& value) {
    namespace attribute = wire::attribute;
    if (const auto* integer = std::get_if<int64_t>(&value)) {
      message.add_int64(attribute::i, *integer);
      return AttributeType::integer;
    }
    if (const auto* real = std::get_if<float>(&value)) {
      message.add_float(attribute::f, *real);
      return AttributeType::real;
    }
    if (const auto* text = std::get_if<std::string>(&value)) {
      message.add_string(attribute::s, *text);
      return AttributeType::string;
    }
    if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
      for (const int64_t integer : *integers) message.add_int64(attribute::ints, integer);
      return AttributeType::integers;
    }
    if (const auto* reals = std::get_if<std::vector<float>>(&value)) {
      for (const float real : *reals) message.add_float(attribute::floats, real);
      return AttributeType::reals;
    }
    if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
      for (const std::string& text : *texts) message.add_string(attribute::strings, text);
      return AttributeType::strings;
    }
    if (const auto* tensor = std::get_if<StoredTensor>(&value)) {
      add_tensor({message, attribute::t}, *tensor);
      return AttributeType::tensor;
    }
    if (const auto* graph = std::get_if<Subgraph>(&value)) {
      add_graph({message, attribute::g}, **graph);
      return AttributeType::graph;
    }
    const auto& reference = std::get<AttributeReference>(value);
    message.add_string(attribute::ref_attr_name, reference.name);
    return static_cast<AttributeType>(reference.type);
  }

  std::string location_;
  std::vector<Bytes> external_data_;
  int64_t external_size_ = 0;
};

// Conservative: a tensor's entries for external data are longer than the header of its inline data.
bool fits_one_message(const Source& source) {
  ModelWriter writer("data");
  const size_t rest = writer.encode(source).size();
  return rest + writer.external_size() <= kLargestMessage;
}

}  // namespace

std::string serialize_model(const Source& source) {
  if (!fits_one_message(source)) {
    fail(ErrorKind::unsupported, "the model is over protobuf's limit of 2 GB; write it to a file instead");
  }
  return ModelWriter().encode(source);
}

void write_model(const Source& source, const std::string& path) {
  if (fits_one_message(source)) {
    StagedFile model(path);
    for (const Bytes& piece : ModelWriter().encode_in_pieces(source)) model.append(piece.view);
    model.publish();
    return;
  }
  ModelWriter writer(path.substr(path.rfind('/') + 1) + ".data");
  const std::string message = writer.encode(source);
  // Both are whole before either is replaced, since the old model would read the new weights.
  StagedFile model(path), data(path + ".data");
  model.append(message);
  for (const Bytes& piece : writer.external_data()) data.append(piece.view);
  model.sync();
  data.publish();
  model.publish();
}

std::vector<Bytes> pack_model(const Source& source) {
  ModelWriter writer("packed");
  const std::string message = writer.encode(source);
  const auto length = static_cast<int64_t>(message.size());
  std::string head = std::string(reinterpret_cast<const char*>(&length), sizeof length) + message;
  head.resize(round_up(static_cast<int64_t>(head.size()), wire::kPackedAlignment));

  std::vector<Bytes> pieces = writer.external_data();
  pieces.insert(pieces.begin(), Bytes::from(std::move(head)));
  return pieces;
}

}  // namespace outpace::onnx
