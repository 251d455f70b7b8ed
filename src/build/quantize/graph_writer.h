#pragma once

#include <set>
#include <string>
#include <vector>

#include "onnx/format/source.h"

namespace outpace {

// Writes the main graph of a model anew, node by node, with names that no part of the model has.
class GraphWriter {
 public:
  explicit GraphWriter(const onnx::Source& original);  // with none of its nodes

  onnx::Source& source() { return source_; }
  std::string new_name(const std::string& stem);
  std::string constant(onnx::StoredTensor tensor);
  std::string constant(const std::string& stem, Tensor tensor) {
    return constant(onnx::StoredTensor::of(stem, std::move(tensor)));
  }
  std::string integers(const Shape& values);  // an int64 vector
  void keep(onnx::SourceNode node) { source_.graph.nodes.push_back(std::move(node)); }
  // Its result and the node itself are named after the first input.
  std::string add(const std::string& op_type, std::vector<std::string> inputs,
                  onnx::AttributeMap attributes = {});
  std::string cast(const std::string& value, DType dtype);

  onnx::Source finish() &&;  // without what no output needs

 private:
  void reserve_names(const onnx::SourceGraph& graph);

  onnx::Source source_;
  std::set<std::string> names_;
};

}  // namespace outpace
