#include "report/model_summary.h"

#include <algorithm>
#include <map>

#include "base/failure.h"
#include "base/model_limits.h"
#include "base/spelling.h"
#include "engine/custom_operators.h"
#include "engine/signature.h"
#include "onnx/import/custom_operators.h"
#include "onnx/import/importer.h"
#include "report/table.h"

namespace outpace {
namespace {

// Of a graph and its subgraphs.
struct Census {
  std::map<std::string, int> operators;
  size_t nodes = 0, tensors = 0;
  int64_t elements = 0, bytes = 0;

  void add(const onnx::StoredTensor& tensor) {
    ++tensors;
    elements += element_count(tensor.shape);
    bytes += tensor.data.byte_size();
  }

  void add(const onnx::SourceGraph& graph) {
    for (const onnx::StoredTensor& tensor : graph.initializers) add(tensor);
    for (const onnx::SourceNode& node : graph.nodes) {
      ++nodes;
      ++operators[onnx::full_name(node.domain, node.op_type)];
      for (const auto& [name, attribute] : node.attributes) {
        if (const auto* subgraph = std::get_if<onnx::Subgraph>(&attribute)) add(**subgraph);
        if (const auto* tensor = std::get_if<onnx::StoredTensor>(&attribute)) add(*tensor);
      }
    }
  }
};

std::string values_section(const char* title, const std::vector<onnx::ValueInfo>& values) {
  Table table("lll");
  for (const onnx::ValueInfo& value : values) {
    table.add_row({value.name, value.other_type.empty() ? onnx::name_of(value.type) : "not a tensor",
                   value.dims ? onnx::to_string(*value.dims) : "any shape"});
  }
  return fmt::format("\n{}\n{}", title, table.text());
}

std::string operators_section(const Census& census) {
  std::vector<std::pair<std::string, int>> counts(census.operators.begin(), census.operators.end());
  std::ranges::stable_sort(counts, std::greater(), [](const auto& entry) { return entry.second; });
  Table table("rl");
  for (const auto& [name, count] : counts) table.add_row({std::to_string(count), name});
  return "\nOperators\n" + table.text();
}

std::string model_section(const onnx::Source& source, const Census& census) {
  std::vector<std::string> opsets;
  for (const auto& [domain, version] : source.opsets) {
    opsets.push_back(fmt::format("{} {}", domain.empty() ? "ai.onnx" : domain, version));
  }
  Table table("ll");
  if (!source.producer_name.empty())
    table.add_row({"producer", source.producer_name + " " + source.producer_version});
  table.add_row({"IR version", std::to_string(source.ir_version)});
  table.add_row({"opsets", joined(opsets)});
  table.add_row({"nodes", std::to_string(census.nodes)});
  if (!source.functions.empty()) table.add_row({"functions", std::to_string(source.functions.size())});
  table.add_row({"weights", fmt::format("{}, {}, {}", counted(census.tensors, "tensor"),
                                        counted(census.elements, "element"), byte_count(census.bytes))});
  for (const std::string& name : custom_operator_names(source)) table.add_row({"custom operator", name});
  return "Model\n" + table.text();
}

std::string engine_section(const SavedBuild& saved) {
  Table table("ll");
  table.add_row({"format version", std::to_string(saved.format_version)});
  table.add_row({"built by", "Outpace " + saved.release});
  table.add_row({"device", fmt::format("{} ({})", saved.device_name, saved.device_kind)});
  table.add_row({"precision", saved.quantization
                                  ? fmt::format("{} and {}", name_of(*saved.quantization), saved.precision)
                                  : saved.precision});
  if (!saved.disabled.empty())
    table.add_row({"disabled", joined({saved.disabled.begin(), saved.disabled.end()})});
  for (const std::string& pattern : saved.float32.pinned) table.add_row({"pinned", pattern});
  for (const auto& [name, promotion] : saved.float32.promoted)
    table.add_row({"promoted", name + ": " + promotion.reason});
  for (const std::string& name : saved.custom_operators)
    table.add_row({"needs", "the custom operator " + name});
  for (const SavedPrograms& program : saved.programs) {
    std::vector<std::string> shapes;
    for (const auto& [name, shape] : program.shapes) shapes.push_back(name + ":" + to_string(shape));
    table.add_row({"planned for", joined(shapes, " ")});
  }
  for (const ShapeRange& range : saved.ranges) {
    std::vector<std::string> shapes;
    for (const auto& [name, lowest] : range.lowest)
      shapes.push_back(name + ":" + range_text(lowest, range.highest.at(name)));
    table.add_row({"range", joined(shapes, " ")});
  }
  return "Engine\n" + table.text() + "\n";
}

}  // namespace

std::string describe_model(const ModelFile& model) {
  Census census;
  census.add(model.source.graph);
  return (model.saved ? engine_section(*model.saved) : "") + model_section(model.source, census) +
         values_section("Inputs", onnx::declared_inputs(model.source)) +
         values_section("Outputs", model.source.graph.outputs) + operators_section(census);
}

std::string describe_support(const onnx::Source& source, const InputShapes& shapes) {
  const std::vector<onnx::UnsupportedNode> nodes = onnx::unsupported_nodes(source);
  if (!nodes.empty()) {
    Table table("lll");
    for (const onnx::UnsupportedNode& node : nodes) table.add_row({node.name, node.op_type, node.reason});
    return "Unsupported nodes\n" + table.text() +
           "A plug-in can supply them as custom operators: give --plugin FILE.\n";
  }
  if (shapes.empty() && Signature(source).is_dynamic()) {
    return "Every operator is known. Give --shape to check the nodes' attributes too.\n";
  }
  std::vector<HostSync> syncs;
  try {
    syncs = likely_syncs(source, onnx::resolve_shapes(source, shapes));
  } catch (const BeyondLimit&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::unsupported) throw;
    return fmt::format("Unsupported nodes\n  {}\n", as_error(error).what());
  }
  return syncs.empty() ? "Every node is supported.\n" : "Every operator is known.\n" + describe_syncs(syncs);
}

std::string describe_syncs(const std::vector<HostSync>& syncs) {
  if (syncs.empty()) return "";
  Table table("lll");
  for (const HostSync& sync : syncs) table.add_row({sync.origin.name, sync.origin.op_type, sync.reason});
  return "\nCuts\n" + table.text();
}

std::string count_steps(const Plan& plan) {
  std::map<StepKind, int> counts;
  for (const Step& step : plan.steps) ++counts[step.kind];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [kind, count] : counts) parts.push_back(fmt::format("{} {}", count, name_of(kind)));
  return counted(plan.steps.size(), "step") + (parts.empty() ? "" : ": " + joined(parts));
}

}  // namespace outpace
