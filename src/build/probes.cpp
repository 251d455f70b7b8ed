#include "build/probes.h"

#include <algorithm>

#include "onnx/import/importer.h"

namespace outpace {
namespace {

using onnx::SourceNode;

bool reads_any(const SourceNode& node, const ValueNames& values) {
  return std::ranges::any_of(onnx::names_read_by(node),
                             [&](const std::string& name) { return values.contains(name); });
}

void add_results(const SourceNode& node, ValueNames& values) {
  values.insert(node.outputs.begin(), node.outputs.end());
  values.erase("");
}

bool reads_only_shapes(const SourceNode& node) { return node.op_type == "Shape" || node.op_type == "Size"; }

bool contains_operator(const onnx::Source& source, const SourceNode& node,
                       bool (*is_wanted)(const std::string& op_type)) {
  const auto is_in = [&](const onnx::SourceGraph* graph) {
    return std::ranges::any_of(
        graph->nodes, [&](const SourceNode& inner) { return contains_operator(source, inner, is_wanted); });
  };
  if (const onnx::Function* function = onnx::find_function(source, node)) return is_in(&function->body);
  return is_wanted(node.op_type) || std::ranges::any_of(onnx::subgraphs_in(node.attributes), is_in);
}

// By parts of names, which the fused and quantized operators share with the plain ones.
bool is_product(const std::string& op_type) {
  constexpr std::string_view kParts[] = {"Attention", "Conv", "Einsum", "Gemm",
                                         "GRU",       "LSTM", "MatMul", "RNN"};
  return std::ranges::any_of(kParts,
                             [&](std::string_view part) { return op_type.find(part) != op_type.npos; });
}

bool is_quantizing(const std::string& op_type) {
  return op_type.starts_with("QLinear") || op_type == "QGemm" || op_type == "QuantizeLinear" ||
         op_type == "TRT_FP8QuantizeLinear" || op_type.starts_with("DynamicQuantize");
}

bool is_selection(const std::string& op_type) {
  static const ValueNames kSelecting = {"ArgMax",  "ArgMin",      "Compress",
                                        "Hardmax", "Multinomial", "NonMaxSuppression",
                                        "NonZero", "TopK",        "Unique"};
  return kSelecting.contains(op_type);
}

const std::string& choice_of(const SourceNode& node) {
  if (node.op_type == "Compress" && node.inputs.size() > 1) return node.inputs[1];
  const bool has_positions = node.op_type == "TopK" && node.outputs.size() > 1 && !node.outputs[1].empty();
  return node.outputs[has_positions ? 1 : 0];
}

// Sequences and optionals, known by the operators that make or read them.
ValueNames containers_in(const onnx::SourceGraph& graph) {
  static const ValueNames kMakers = {"SequenceConstruct", "SequenceEmpty", "SequenceErase",
                                     "SequenceInsert",    "SequenceMap",   "SplitToSequence",
                                     "Optional"};
  static const ValueNames kReaders = {"SequenceAt",         "SequenceErase",     "SequenceInsert",
                                      "SequenceLength",     "SequenceMap",       "ConcatFromSequence",
                                      "OptionalGetElement", "OptionalHasElement"};
  ValueNames containers;
  for (const SourceNode& node : graph.nodes) {
    if (kMakers.contains(node.op_type)) add_results(node, containers);
    if (kReaders.contains(node.op_type) && !node.inputs.empty()) containers.insert(node.inputs[0]);
  }
  return containers;
}

}  // namespace

std::vector<const SourceNode*> computing_nodes(const onnx::Source& source) {
  ValueNames varying;
  for (const onnx::ValueInfo& input : onnx::declared_inputs(source)) varying.insert(input.name);
  std::vector<const SourceNode*> nodes;
  for (const int index : onnx::needed_nodes(source.graph)) {
    const SourceNode& node = source.graph.nodes[index];
    if (reads_only_shapes(node) || !reads_any(node, varying)) continue;
    add_results(node, varying);
    nodes.push_back(&node);
  }
  return nodes;
}

bool contains_product(const onnx::Source& source, const SourceNode& node) {
  return contains_operator(source, node, is_product);
}

bool draws_random_numbers(std::string_view op_type) {
  return op_type.starts_with("Random") || op_type == "Bernoulli" || op_type == "Multinomial";
}

bool quantizes(const onnx::Source& source) {
  return std::ranges::any_of(source.graph.nodes, [&](const SourceNode& node) {
    return contains_operator(source, node, is_quantizing);
  });
}

onnx::Source truncated(const onnx::Source& source, size_t count) {
  const std::vector<const SourceNode*> nodes = computing_nodes(source);
  ValueNames made, wanted, live;
  for (const onnx::ValueInfo& output : source.graph.outputs) wanted.insert(output.name);
  for (size_t i = 0; i < count; ++i) add_results(*nodes[i], made);
  for (size_t i = count; i < nodes.size(); ++i)
    std::ranges::move(onnx::names_read_by(*nodes[i]), std::inserter(wanted, wanted.end()));
  std::ranges::set_intersection(made, wanted, std::inserter(live, live.end()));
  onnx::Source start = source;
  start.graph.outputs.clear();
  return with_more_outputs(std::move(start), live);
}

onnx::Source fed_with(onnx::Source source, const std::vector<onnx::NamedTensor>& tensors) {
  ValueNames given;
  for (const onnx::NamedTensor& each : tensors) {
    const Shape& shape = each.tensor.shape();
    given.insert(each.name);
    source.graph.inputs.push_back({each.name, onnx::element_type_of(each.tensor.dtype()),
                                   std::vector<onnx::Dim>(shape.begin(), shape.end())});
  }
  for (SourceNode& node : source.graph.nodes) {
    for (std::string& output : node.outputs) {
      if (given.contains(output)) output += "/outpace.replaced";
    }
  }
  return source;
}

RangeProbe range_probe(const onnx::Source& source) {
  RangeProbe probe{source};
  probe.source.graph.outputs.clear();
  ValueNames results;
  for (const SourceNode* node : computing_nodes(source)) add_results(*node, results);
  const ValueNames containers = containers_in(source.graph);
  for (const std::string& name : results) {
    if (containers.contains(name)) continue;
    std::string last = name;
    const auto append = [&](const char* op_type, onnx::AttributeMap attributes) {
      const std::string result = last + "/outpace.range." + op_type;
      probe.source.graph.nodes.push_back({op_type, {last}, {result}, std::move(attributes)});
      last = result;
    };
    append("Cast", {{"to", static_cast<int64_t>(onnx::element_type_of(DType::f32))}});
    append("Abs", {});
    append("ReduceMax", {});
    probe.source.graph.outputs.push_back({last});
    probe.measured.push_back(name);
  }
  return probe;
}

Selections selections_in(const onnx::Source& source) {
  ValueNames rounded;
  Selections selections;
  for (const int index : onnx::needed_nodes(source.graph)) {
    const SourceNode& node = source.graph.nodes[index];
    const bool is_rounded =
        !reads_only_shapes(node) && (reads_any(node, rounded) || contains_product(source, node));
    if (reads_any(node, selections.consequences) ||
        (is_rounded && contains_operator(source, node, is_selection))) {
      add_results(node, selections.consequences);
      if (contains_operator(source, node, is_selection)) selections.choices.insert(choice_of(node));
      for (const std::string& name : onnx::names_read_by(node)) {
        if (rounded.contains(name)) selections.candidates.insert(name);
      }
    } else if (is_rounded) {
      add_results(node, rounded);
    }
  }
  return selections;
}

onnx::Source with_more_outputs(onnx::Source source, const ValueNames& names) {
  ValueNames excluded = containers_in(source.graph);
  for (const onnx::ValueInfo& output : source.graph.outputs) excluded.insert(output.name);
  for (const std::string& name : names) {
    if (!excluded.contains(name)) source.graph.outputs.push_back({name});
  }
  return source;
}

}  // namespace outpace
