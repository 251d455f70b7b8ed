#pragma once

#include <string>
#include <vector>

#include "onnx/format/source.h"

namespace outpace::onnx {

// Writes a model in C++. Values are known by their names, which the builder invents where none is given.
//
//   SourceBuilder model;
//   const auto x = model.input("x", DType::f32, {"batch", 3, 8, 8});
//   const auto y = model.op("Conv", {x, model.constant(weights)}, {{"pads", Shape{1, 1, 1, 1}}});
//   model.output("y", model.op("Relu", {y}));
//   const Source source = model.finish();
class SourceBuilder {
 public:
  // Invented names start with `prefix`, which keeps a subgraph's apart from those around it.
  explicit SourceBuilder(int opset = 21, std::string prefix = "");

  std::string input(std::string name, DType dtype, std::vector<Dim> dims);
  std::string constant(Tensor tensor);
  std::string integers(const std::vector<int64_t>& values);  // an int64 vector

  std::string op(std::string op_type, std::vector<std::string> inputs, AttributeMap attributes = {});
  std::vector<std::string> op_with_outputs(int count, std::string op_type, std::vector<std::string> inputs,
                                           AttributeMap attributes = {});

  void output(std::string name, std::string value, DType dtype = DType::f32);

  Source finish() const { return source_; }
  Subgraph subgraph() const;  // for a branch or a loop's body

 private:
  std::string invent_name(const std::string& stem);

  Source source_;
  std::string prefix_;
  int next_name_ = 0;
};

}  // namespace outpace::onnx
