#include "onnx/import/custom_operators.h"

#include <algorithm>

#include "onnx/import/ops/narrow.h"

namespace outpace::onnx {
namespace {

class UsageSearch {
 public:
  explicit UsageSearch(const Source& source) : source_(source) {}

  void search(const SourceGraph& graph) {
    if (!searched_.insert(&graph).second) return;
    for (const int index : needed_nodes(graph)) {
      const SourceNode& node = graph.nodes[index];
      if (const Function* function = find_function(source_, node)) search(function->body);
      if (const CustomOperator* definition = CustomOperators::find(source_, node))
        used[full_name(node.domain, node.op_type)] = definition;
      for (const SourceGraph* subgraph : subgraphs_in(node.attributes)) search(*subgraph);
    }
  }

  std::map<std::string, const CustomOperator*> used;

 private:
  const Source& source_;
  std::set<const SourceGraph*> searched_;
};

bool has_bit(uint64_t bits, int position) { return position < 64 && (bits >> position & 1) != 0; }

}  // namespace

std::shared_ptr<const CustomOperators> CustomOperators::with(
    const std::shared_ptr<const CustomOperators>& set, CustomOperator added) {
  auto result = std::make_shared<CustomOperators>(set ? *set : CustomOperators());
  if (added.domain == "ai.onnx") added.domain.clear();
  CustomOperator& place = result->operators_[{added.domain, added.name}];
  place = std::move(added);
  return result;
}

const CustomOperator* CustomOperators::find(const Source& source, const SourceNode& node) {
  if (!source.operators) return nullptr;
  const auto& operators = source.operators->operators_;
  const auto found = operators.find({node.domain, node.op_type});
  return found == operators.end() || find_function(source, node) != nullptr ? nullptr : &found->second;
}

std::string full_name(const std::string& domain, const std::string& op_type) {
  return domain.empty() ? op_type : domain + "." + op_type;
}

std::map<std::string, const CustomOperator*> custom_operators_used(const Source& source) {
  UsageSearch search(source);
  if (source.operators) search.search(source.graph);
  return search.used;
}

Bindings apply_custom_operator(const CustomOperator& definition, const OpNode& node, CustomNode description) {
  std::vector<Value> operands;
  for (int index = 0; index < node.input_count(); ++index) {
    TensorType& type = description.inputs.emplace_back();
    if (!node.has_input(index)) continue;
    const Binding& input = node.binding(index);
    if (std::holds_alternative<Sequence>(input))
      refuse("input {} is a sequence, and a custom operator takes only tensors", index);
    if (has_bit(definition.shape_inputs, index)) description.known_inputs[index] = node.known_input(index);
    type = {type_of(input), operands.emplace_back(to_port(input)).shape()};
  }
  description.output_count = node.output_count();

  auto [call, outputs] = definition.bind(description);
  const std::vector<Value> values =
      custom(node.builder(), std::make_shared<const CustomCall>(std::move(call)), operands);
  Bindings results(node.output_count());
  for (int index = 0; index < node.output_count(); ++index) {
    if (!node.has_output(index)) continue;
    require(outputs[index].element != ElementType::undefined,
            "its custom operator gives no type and shape for output {}", index);
    results[index] = from_port(values[index], outputs[index].element);
  }
  return results;
}

}  // namespace outpace::onnx
