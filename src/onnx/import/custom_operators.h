#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/custom_call.h"
#include "onnx/import/ops/op_node.h"

// Operators that the user supplies. The model's own functions come before them, and Outpace's after.
namespace outpace::onnx {

// A narrow type has one element in each byte, as at a model's inputs. An omitted tensor is `undefined`.
struct TensorType {
  ElementType element = ElementType::undefined;
  Shape shape;
};

struct CustomNode {
  std::string name;
  int64_t opset = 0;
  AttributeViews attributes;
  std::vector<TensorType> inputs;
  std::map<size_t, Tensor> known_inputs;  // those among `shape_inputs`
  size_t output_count = 0;
};

// The call takes the inputs that are not omitted. Its first results are the outputs, omitted or not.
struct BoundOperator {
  CustomCall call;
  std::vector<TensorType> outputs;
};

struct CustomOperator {
  std::string domain, name;
  uint64_t shape_inputs = 0;  // a bit for each input whose values `bind` needs
  bool runs_on_host = false;
  std::function<BoundOperator(const CustomNode&)> bind;  // from any number of threads at once
};

class CustomOperators {
 public:
  // A later operator replaces an earlier one of its domain and name. The set may be null, and stays as it is.
  static std::shared_ptr<const CustomOperators> with(const std::shared_ptr<const CustomOperators>& set,
                                                     CustomOperator added);

  // Null unless the user's operator is the one that runs the node.
  static const CustomOperator* find(const Source& source, const SourceNode& node);

 private:
  std::map<std::pair<std::string, std::string>, CustomOperator> operators_;
};

std::string full_name(const std::string& domain, const std::string& op_type);  // "com.example.Swirl"

// Those that some node needs, in subgraphs and functions too, by their full names.
std::map<std::string, const CustomOperator*> custom_operators_used(const Source& source);

// `description` comes with its name, opset and attributes.
Bindings apply_custom_operator(const CustomOperator& definition, const OpNode& node, CustomNode description);

}  // namespace outpace::onnx
