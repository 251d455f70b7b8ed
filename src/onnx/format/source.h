#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/tensor.h"
#include "onnx/format/element_type.h"

// An ONNX model as plain, editable data. Copies share the elements of their tensors and their subgraphs.
namespace outpace::onnx {

struct StoredTensor {
  std::string name;
  ElementType type = ElementType::undefined;
  Shape shape;
  Tensor data;                       // for a type that has no DType, the packed bytes as a uint8 vector
  std::vector<std::string> strings;  // in place of `data`, for strings

  static StoredTensor of(std::string name, Tensor tensor);
};

// A fixed extent, a symbol, or neither.
struct Dim {
  int64_t extent = -1;
  std::string symbol;

  Dim() = default;
  Dim(int64_t fixed) : extent(fixed) {}
  Dim(int fixed) : extent(fixed) {}
  Dim(const char* name) : symbol(name) {}
  bool is_fixed() const { return extent >= 0; }
  bool operator==(const Dim&) const = default;
};

struct ValueInfo {
  std::string name;
  ElementType type = ElementType::undefined;
  std::optional<std::vector<Dim>> dims;  // absent if even the rank is unknown
  std::string other_type;                // the serialized TypeProto of a sequence, map or optional
};

struct SourceGraph;
using Subgraph = std::shared_ptr<const SourceGraph>;

// In a function's body: the value of the caller's attribute `name`, of AttributeProto type `type`.
struct AttributeReference {
  std::string name;
  int type = 0;
};

// An attribute of a type that no supported operator reads, as its serialized AttributeProto.
struct OpaqueAttribute {
  std::string serialized;
};

using Attribute =
    std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                 std::vector<std::string>, StoredTensor, Subgraph, AttributeReference, OpaqueAttribute>;
using AttributeMap = std::map<std::string, Attribute, std::less<>>;

struct SourceNode {
  std::string op_type;
  std::vector<std::string> inputs, outputs;  // an empty name stands for an omitted one
  AttributeMap attributes;
  std::string name;
  std::string domain;  // empty for ONNX's own
  std::string overload;
};

// Nodes may be in any order.
struct SourceGraph {
  std::string name;
  std::vector<SourceNode> nodes;
  std::vector<StoredTensor> initializers;
  std::vector<ValueInfo> inputs, outputs, value_infos;
};

using Opsets = std::map<std::string, int64_t, std::less<>>;  // versions by domain

// An operator that the model defines for itself. Its body's inputs and outputs have names only.
struct Function {
  std::string name, domain, overload;
  Opsets opsets;
  std::vector<std::string> attribute_names;  // of those without a default
  AttributeMap attribute_defaults;
  SourceGraph body;
};

class CustomOperators;

struct Source {
  int64_t ir_version = 10;
  Opsets opsets;
  SourceGraph graph;
  std::vector<Function> functions;  // ascending by name, domain and overload
  std::string producer_name, producer_version, domain, doc_string;
  int64_t model_version = 0;
  std::vector<std::pair<std::string, std::string>> metadata;
  std::shared_ptr<const CustomOperators> operators;  // the user's, or null; no file holds them
};

std::string to_string(const std::vector<Dim>& dims);  // "[batch, 3, ?, 224]"

// The node's name, or else that of its first output.
std::string display_name(const SourceNode& node);

// What a Constant node of numbers holds, under the name of its output.
std::optional<StoredTensor> stored_constant(const SourceNode& node);

// The graphs among the attributes of a node, such as the branches of an If.
std::vector<const SourceGraph*> subgraphs_in(const AttributeMap& attributes);

// The names that a node reads, including those that its subgraphs take from around it.
std::vector<std::string> names_read_by(const SourceNode& node);

// Indices of the graph's nodes with each after those it reads, keeping the given order where it can.
// Fails if they form a cycle or if two of them write one name.
std::vector<int> execution_order(const SourceGraph& graph);

// The same, without the nodes that no output of the graph depends on.
std::vector<int> needed_nodes(const SourceGraph& graph);

// The model's own definition of the node's operator, or null.
const Function* find_function(const Source& source, const SourceNode& node);
void sort_functions(Source& source);

}  // namespace outpace::onnx
