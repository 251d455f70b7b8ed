#pragma once

#include <cstdint>

// The field numbers of the messages in onnx.proto, a namespace for each.
namespace outpace::onnx::wire {

namespace model {
enum : uint32_t {
  ir_version = 1,
  producer_name,
  producer_version,
  domain,
  model_version,
  doc_string,
  graph,
  opset_import,
  metadata_props = 14,
  functions = 25
};
}  // namespace model
namespace opset {
enum : uint32_t { domain = 1, version };
}  // namespace opset
namespace entry {
enum : uint32_t { key = 1, value };
}  // namespace entry
namespace function {
enum : uint32_t {
  name = 1,
  input = 4,
  output,
  attribute,
  node,
  opset_import = 9,
  domain,
  attribute_proto,
  value_info,
  overload
};
}  // namespace function
namespace graph {
enum : uint32_t { node = 1, name, initializer = 5, input = 11, output, value_info, sparse_initializer = 15 };
}  // namespace graph
namespace node {
enum : uint32_t { input = 1, output, name, op_type, attribute, domain = 7, overload };
}  // namespace node
namespace attribute {
enum : uint32_t { name = 1, f, i, s, t, g, floats, ints, strings, type = 20, ref_attr_name, sparse_tensor };
}  // namespace attribute
namespace tensor {
enum : uint32_t {
  dims = 1,
  data_type,
  segment,
  float_data,
  int32_data,
  string_data,
  int64_data,
  name,
  raw_data,
  double_data,
  uint64_data,
  external_data = 13,
  data_location
};
}  // namespace tensor
namespace sparse_tensor {
enum : uint32_t { values = 1, indices, dims };
}  // namespace sparse_tensor
namespace value_info {
enum : uint32_t { name = 1, type };
}  // namespace value_info
namespace type {
enum : uint32_t { tensor_type = 1, denotation = 6 };
}  // namespace type
namespace tensor_type {
enum : uint32_t { elem_type = 1, shape };
}  // namespace tensor_type
namespace shape {
enum : uint32_t { dim = 1 };
}  // namespace shape
namespace dim {
enum : uint32_t { value = 1, param };
}  // namespace dim

enum class AttributeType : int {
  undefined,
  real,
  integer,
  string,
  tensor,
  graph,
  reals,
  integers,
  strings,
  sparse_tensor = 11
};

constexpr int64_t kExternalLocation = 1;

// A packed model is the length of its ModelProto in 8 bytes, that message, and its external data, which
// starts at a multiple of this.
constexpr int64_t kPackedAlignment = 64;

}  // namespace outpace::onnx::wire
