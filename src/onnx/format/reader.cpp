#include "onnx/format/reader.h"

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "base/error.h"
#include "base/model_limits.h"
#include "onnx/format/foreign_file.h"
#include "onnx/format/narrow_type.h"
#include "onnx/format/structure.h"
#include "onnx/format/wire/fields.h"
#include "onnx/format/wire/schema.h"
#include "onnx/format/wire/tensor_reader.h"

namespace outpace::onnx {
namespace {

using wire::AttributeType;
using wire::Fields;

std::string read_domain(Fields& field) {
  const std::string_view domain = field.bytes();
  return std::string(domain == "ai.onnx" ? "" : domain);
}

void read_opset(std::string_view message, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  for (Fields field(message); field.next();) {
    if (field.number() == wire::opset::domain) domain = read_domain(field);
    if (field.number() == wire::opset::version) version = field.integer();
  }
  opsets[domain] = std::max(opsets[domain], version);
}

size_t count_fields(std::string_view message, std::initializer_list<uint32_t> numbers) {
  size_t count = 0;
  for (Fields field(message); field.next();) count += std::ranges::count(numbers, field.number());
  return count;
}

std::vector<Dim> read_dims(std::string_view message, const std::string& name) {
  if (message.size() > kMostAxes)
    require_rank_within_limit(count_fields(message, {wire::shape::dim}), "'" + name + "'");
  std::vector<Dim> dims;
  for (Fields field(message); field.next();) {
    if (field.number() != wire::shape::dim) continue;
    Dim& dim = dims.emplace_back();
    for (Fields part(field.bytes()); part.next();) {
      if (part.number() == wire::dim::value) dim.extent = std::max<int64_t>(part.integer(), -1);
      if (part.number() == wire::dim::param) dim.symbol = part.text();
    }
  }
  return dims;
}

void read_type(std::string_view message, ValueInfo& info) {
  for (Fields field(message); field.next();) {
    if (field.number() == wire::type::tensor_type) {
      for (Fields part(field.bytes()); part.next();) {
        if (part.number() == wire::tensor_type::elem_type)
          info.type = static_cast<ElementType>(part.integer());
        if (part.number() == wire::tensor_type::shape) info.dims = read_dims(part.bytes(), info.name);
      }
    } else if (field.number() != wire::type::denotation) {
      info.other_type = message;
    }
  }
}

ValueInfo read_value_info(std::string_view message) {
  ValueInfo info;
  for (Fields field(message); field.next();) {
    if (field.number() == wire::value_info::name) info.name = field.text();
    if (field.number() == wire::value_info::type) read_type(field.bytes(), info);
  }
  return info;
}

// An AttributeProto, whose type may come after its value, or (from the oldest writers) not at all.
struct AttributeFields {
  std::string name, reference;
  AttributeType declared = AttributeType::undefined, seen = AttributeType::undefined;
  float real = 0;
  int64_t integer = 0;
  std::string_view bytes;
  std::string reals;
  std::vector<int64_t> integers;
  std::vector<std::string> strings;

  explicit AttributeFields(std::string_view message) {
    namespace attribute = wire::attribute;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case attribute::name: name = field.text(); break;
        case attribute::type: declared = static_cast<AttributeType>(field.integer()); break;
        case attribute::ref_attr_name: reference = field.text(); break;
        case attribute::f: real = field.real(); break;
        case attribute::i: integer = field.integer(); break;
        case attribute::s:
        case attribute::t:
        case attribute::g:
        case attribute::sparse_tensor: bytes = field.bytes(); break;
        case attribute::floats: field.append_fixed(reals, sizeof(float)); break;
        case attribute::ints: field.append_integers(integers); break;
        case attribute::strings: strings.push_back(field.text()); break;
        default: break;
      }
      // The value fields are numbered in the order of the types.
      if (field.number() >= attribute::f && field.number() <= attribute::strings) {
        seen = static_cast<AttributeType>(field.number() - attribute::f + 1);
      }
    }
  }
};

std::vector<float> to_floats(const std::string& little_endian) {
  std::vector<float> values(little_endian.size() / sizeof(float));
  std::copy_n(little_endian.data(), values.size() * sizeof(float), reinterpret_cast<char*>(values.data()));
  return values;
}

// Of several of one name, onnxruntime takes the last.
void drop_superseded(std::vector<StoredTensor>& initializers) {
  std::unordered_map<std::string, int> remaining;
  for (const StoredTensor& tensor : initializers) ++remaining[tensor.name];
  if (remaining.size() == initializers.size()) return;
  std::vector<StoredTensor> kept;
  for (StoredTensor& tensor : initializers) {
    if (--remaining[tensor.name] == 0) kept.push_back(std::move(tensor));
  }
  initializers = std::move(kept);
}

class ModelReader {
 public:
  explicit ModelReader(wire::TensorReader tensors) : tensors_(std::move(tensors)) {}

  // Gives nothing for bytes that parse but hold no graph.
  std::optional<Source> read(std::string_view message) {
    Source source;
    bool has_graph = false;
    admit(0, count_fields(message, {wire::model::functions}));
    for (Fields field(message); field.next();) {
      has_graph |= field.number() == wire::model::graph;
      switch (field.number()) {
        case wire::model::ir_version: source.ir_version = field.integer(); break;
        case wire::model::producer_name: source.producer_name = field.text(); break;
        case wire::model::producer_version: source.producer_version = field.text(); break;
        case wire::model::domain: source.domain = field.text(); break;
        case wire::model::model_version: source.model_version = field.integer(); break;
        case wire::model::doc_string: source.doc_string = field.text(); break;
        case wire::model::graph: source.graph = read_graph(field.bytes()); break;
        case wire::model::opset_import: read_opset(field.bytes(), source.opsets); break;
        case wire::model::metadata_props: source.metadata.push_back(wire::read_entry(field.bytes())); break;
        case wire::model::functions: source.functions.push_back(read_function(field.bytes())); break;
        default: break;
      }
    }
    if (!has_graph) return std::nullopt;
    sort_functions(source);
    check_structure(source);
    return source;
  }

 private:
  // Before they are read, since each takes a hundred times more memory than it need take in the file.
  void admit(size_t nodes, size_t declarations) {
    nodes_ += nodes;
    declarations_ += declarations;
    require_within_limit(nodes_ <= kMostNodes, "the model has more than the {} nodes that it may have",
                         kMostNodes);
    require_within_limit(declarations_ <= kMostDeclarations,
                         "the model declares more than the {} tensors and functions that it may have",
                         kMostDeclarations);
  }

  SourceGraph read_graph(std::string_view message) {
    require_depth_within_limit(depth_++);
    admit(count_fields(message, {wire::graph::node}),
          count_fields(message, {wire::graph::initializer, wire::graph::sparse_initializer,
                                 wire::graph::input, wire::graph::output, wire::graph::value_info}));
    SourceGraph graph;
    std::vector<StoredTensor> sparse;  // they count as later than all the dense ones
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case wire::graph::name: graph.name = field.text(); break;
        case wire::graph::node: graph.nodes.push_back(read_node(field.bytes())); break;
        case wire::graph::initializer: graph.initializers.push_back(tensors_.read(field.bytes())); break;
        case wire::graph::sparse_initializer: sparse.push_back(tensors_.read_sparse(field.bytes())); break;
        case wire::graph::input: graph.inputs.push_back(read_value_info(field.bytes())); break;
        case wire::graph::output: graph.outputs.push_back(read_value_info(field.bytes())); break;
        case wire::graph::value_info: graph.value_infos.push_back(read_value_info(field.bytes())); break;
        default: break;
      }
    }
    std::ranges::move(sparse, std::back_inserter(graph.initializers));
    drop_superseded(graph.initializers);
    --depth_;
    return graph;
  }

  Function read_function(std::string_view message) {
    admit(count_fields(message, {wire::function::node}),
          count_fields(message, {wire::function::input, wire::function::output, wire::function::value_info}));
    Function function;
    SourceGraph& body = function.body;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case wire::function::name: function.name = field.text(); break;
        case wire::function::domain: function.domain = read_domain(field); break;
        case wire::function::overload: function.overload = field.text(); break;
        case wire::function::opset_import: read_opset(field.bytes(), function.opsets); break;
        case wire::function::attribute: function.attribute_names.push_back(field.text()); break;
        case wire::function::attribute_proto:
          read_attribute(field.bytes(), function.attribute_defaults);
          break;
        case wire::function::input: body.inputs.push_back({field.text()}); break;
        case wire::function::output: body.outputs.push_back({field.text()}); break;
        case wire::function::node: body.nodes.push_back(read_node(field.bytes())); break;
        case wire::function::value_info: body.value_infos.push_back(read_value_info(field.bytes())); break;
        default: break;
      }
    }
    return function;
  }

  SourceNode read_node(std::string_view message) {
    SourceNode node;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case wire::node::input: node.inputs.push_back(field.text()); break;
        case wire::node::output: node.outputs.push_back(field.text()); break;
        case wire::node::name: node.name = field.text(); break;
        case wire::node::op_type: node.op_type = field.text(); break;
        case wire::node::domain: node.domain = read_domain(field); break;
        case wire::node::overload: node.overload = field.text(); break;
        case wire::node::attribute: read_attribute(field.bytes(), node.attributes); break;
        default: break;
      }
    }
    return node;
  }

  void read_attribute(std::string_view message, AttributeMap& attributes) {
    AttributeFields fields(message);
    const AttributeType type = fields.declared == AttributeType::undefined ? fields.seen : fields.declared;
    // Sparse tensors are made dense, and Constant has another name for a dense value.
    const bool is_sparse_constant = type == AttributeType::sparse_tensor && fields.name == "sparse_value";
    Attribute& value = attributes[is_sparse_constant ? "value" : fields.name];
    if (!fields.reference.empty()) {
      value = AttributeReference{fields.reference, static_cast<int>(type)};
      return;
    }
    switch (type) {
      case AttributeType::real: value = fields.real; break;
      case AttributeType::integer: value = fields.integer; break;
      case AttributeType::string: value = std::string(fields.bytes); break;
      case AttributeType::tensor: value = tensors_.read(fields.bytes); break;
      case AttributeType::sparse_tensor: value = tensors_.read_sparse(fields.bytes); break;
      case AttributeType::graph: value = std::make_shared<const SourceGraph>(read_graph(fields.bytes)); break;
      case AttributeType::reals: value = to_floats(fields.reals); break;
      case AttributeType::integers: value = std::move(fields.integers); break;
      case AttributeType::strings: value = std::move(fields.strings); break;
      default: value = OpaqueAttribute{std::string(message)};
    }
  }

  wire::TensorReader tensors_;
  int depth_ = 0;
  size_t nodes_ = 0, declarations_ = 0;
};

Source parse_model(std::string_view message, wire::TensorReader tensors, const std::string& subject) {
  std::optional<Source> source;
  try {
    source = ModelReader(std::move(tensors)).read(message);
  } catch (const protozero::exception&) {
    source.reset();
  }
  if (!source)
    fail(ErrorKind::invalid_model, "{} is not an ONNX model: {}", subject, why_not_a_model(message));
  return std::move(*source);
}

}  // namespace

Source read_model(const std::string& path) { return read_model_at(path, map_file(path)); }

Source read_model_at(const std::string& path, const Bytes& bytes) {
  return parse_model(bytes.view, {bytes.owner, wire::DataFolder::of(path)}, "'" + path + "'");
}

Source read_model(const Bytes& bytes, const std::string& folder) {
  return parse_model(bytes.view, {bytes.owner, {folder}}, "the data");
}

Source unpack_model(const Bytes& bytes) {
  int64_t length = -1;
  if (bytes.view.size() >= sizeof length) std::memcpy(&length, bytes.view.data(), sizeof length);
  if (length < 0 || length > bytes.view.size() - sizeof length) {
    fail(ErrorKind::invalid_model, "the stored model is cut short");
  }
  const size_t data_start = round_up(int64_t{sizeof length} + length, wire::kPackedAlignment);
  Bytes data{bytes.view.substr(std::min(data_start, bytes.view.size())), bytes.owner};
  return parse_model(bytes.view.substr(sizeof length, length), {bytes.owner, {}, std::move(data)},
                     "the stored model");
}

NamedTensor read_tensor(const Bytes& bytes, const std::string& path) {
  StoredTensor stored;
  try {
    stored = wire::TensorReader(bytes.owner, wire::DataFolder::of(path)).read(bytes.view);
    if (is_narrow(stored.type)) return {stored.name, unpacked_codes(stored), stored.type};
  } catch (const protozero::exception&) {
    fail(ErrorKind::bad_input, "it is not an ONNX tensor, or is damaged or cut short");
  } catch (const Error& error) {
    fail(ErrorKind::bad_input, "it is not a usable ONNX tensor: {}", error.what());
  }
  if (!dtype_of(stored.type))
    fail(ErrorKind::unsupported, "it holds a tensor of {}, which is not supported", name_of(stored.type));
  return {std::move(stored.name), std::move(stored.data)};
}

}  // namespace outpace::onnx
