#include "report/explain/trt_profile.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "build/sample_inputs.h"
#include "measure/recorded_run.h"
#include "onnx/import/importer.h"
#include "onnx/import/known_part.h"
#include "onnx/import/trace.h"
#include "plan/storage_type.h"
#include "reference/work.h"
#include "region/views.h"
#include "report/explain/finding_list.h"
#include "report/explain/layer_names.h"
#include "report/explain/removed_nodes.h"

namespace outpace {
namespace {

constexpr const char* kReformat = "reformat";

// The work of sets of ONNX nodes, if each set were one kernel.
class LayerWork {
 public:
  LayerWork(const Graph& graph, Precision precision)
      : graph_(graph), precision_(precision), consumers_(consumers_of(graph)), parts_(graph.origins.size()) {
    const std::vector<bool> computed = depends_on_inputs(graph);
    for (NodeId id = 0; id < graph.size(); ++id) {
      if (!computed[id]) continue;
      for (const int origin : graph[id].origins) parts_[origin].push_back(id);
    }
  }

  void measure(TimedStep& layer) const {
    std::set<NodeId> inside, crossing;
    for (const int origin : layer.nodes) inside.insert(parts_[origin].begin(), parts_[origin].end());
    const auto is_inside = [&](NodeId id) { return inside.contains(id); };
    for (const NodeId id : inside) {
      const Node& node = graph_[id];
      if (element_count(node.shape) == 0) continue;
      if (node.kind == Kind::conv || node.kind == Kind::matmul || node.kind == Kind::attention)
        layer.flops += static_cast<int64_t>(2 * work_of_node(graph_, node));
      if (consumers_[id].empty() || !std::ranges::all_of(consumers_[id], is_inside)) crossing.insert(id);
      for (NodeId input : node.inputs) {
        if (is_inside(input)) continue;
        while (graph_[input].kind == Kind::broadcast) input = graph_[input].inputs[0];
        crossing.insert(input);
      }
    }
    for (const NodeId id : crossing)
      layer.bytes += element_count(graph_[id].shape) * size_of(operand_type(graph_[id].dtype, precision_));
  }

 private:
  const Graph& graph_;
  Precision precision_;
  std::vector<std::vector<NodeId>> consumers_, parts_;
};

Role main_role(const TimedStep& layer, const std::vector<ModelNode>& nodes) {
  Role role = Role::constant;
  for (const int node : layer.nodes) role = std::max(role, nodes[node].role);
  return role;
}

// The rates that the profile's best layers reach. Views are left out, since they may cost nothing.
DeviceLimits best_rates(const Explanation& explanation) {
  std::vector<double> flops, bytes, seconds;
  for (const TimedStep& layer : explanation.steps) {
    if (layer.ms <= 0 || layer.bytes == 0 || main_role(layer, explanation.nodes) <= Role::view) continue;
    seconds.push_back(layer.ms / 1e3);
    bytes.push_back(static_cast<double>(layer.bytes) / seconds.back());
    if (layer.flops > 0) flops.push_back(static_cast<double>(layer.flops) / seconds.back());
  }
  constexpr double kLongestLaunchSeconds = 1e-5;
  return {distribution_of(flops).p90, distribution_of(bytes).p90,
          std::min(distribution_of(seconds).min, kLongestLaunchSeconds)};
}

// Sizes and branches that depend on data are those of generated inputs, as in trtexec's own runs.
Graph graph_past_reads(const onnx::Source& source, const InputShapes& shapes,
                       std::vector<std::string>& notes) {
  bool reads = false;
  Graph start = onnx::whole_trace(source, shapes, [&](const onnx::ImportedSegment& segment) {
    reads = !segment.wiring.readings.empty();
    return reads ? std::nullopt : std::optional(onnx::Answers());
  });
  if (!reads) return start;
  try {
    const Engine engine({source}, {.device = {DeviceKind::cpu}, .shapes = {shapes}, .tune = false});
    Graph whole = RecordedRun(engine, engine.signature().bind(sample_inputs(start))).graph();
    notes.emplace_back("sizes and branches that depend on data are those of one run on generated inputs");
    return whole;
  } catch (const Error& error) {
    notes.push_back(fmt::format("the work of layers that depend on data is unknown: {}", error.what()));
    return start;
  }
}

// A branch that was not taken has layers in the profile all the same.
void add_missing_origins(const onnx::SourceGraph& graph, std::set<std::string>& known,
                         std::vector<Origin>& origins) {
  for (const onnx::SourceNode& node : graph.nodes) {
    if (known.insert(onnx::display_name(node)).second)
      origins.push_back({onnx::display_name(node), node.op_type});
    for (const onnx::SourceGraph* subgraph : onnx::subgraphs_in(node.attributes))
      add_missing_origins(*subgraph, known, origins);
  }
}

Graph graph_of_all_nodes(const onnx::Source& source, const InputShapes& shapes,
                         std::vector<std::string>& notes) {
  std::set<std::string> plugins;
  for (const onnx::UnsupportedNode& node : onnx::unsupported_nodes(source)) plugins.insert(node.op_type);
  if (!plugins.empty()) {
    notes.push_back(fmt::format(
        "the work of {} is unknown, as is that of what follows, up to a tensor whose shape the file gives",
        first_few({plugins.begin(), plugins.end()})));
  }
  Graph graph = graph_past_reads(plugins.empty() ? source : onnx::known_part(source), shapes, notes);
  std::set<std::string> known;
  for (const Origin& origin : graph.origins) known.insert(origin.name);
  add_missing_origins(source.graph, known, graph.origins);
  return graph;
}

// For each layer, whether simplify removes all the nodes that it is known by.
std::vector<bool> removed_layers(const onnx::Source& source, Explanation& explanation) {
  std::set<std::string> names;
  try {
    names = nodes_removed_by_simplify(source);
  } catch (const Error& error) {
    explanation.notes.push_back(fmt::format("'outpace simplify' refuses this model: {}", error.what()));
  }
  std::vector<bool> removed;
  for (const TimedStep& layer : explanation.steps) {
    const Role role = main_role(layer, explanation.nodes);
    const auto is_gone = [&](int node) {
      return explanation.nodes[node].role != role || names.contains(explanation.nodes[node].name);
    };
    // A view or a product that goes is only respelled, as a Reshape or a Gemm.
    const bool can_go = role == Role::map || role == Role::transpose || role == Role::short_reduction;
    removed.push_back(can_go && std::ranges::all_of(layer.nodes, is_gone));
  }
  return removed;
}

std::vector<Finding> find_in_profile(const Explanation& explanation, const std::vector<bool>& removed) {
  const std::vector<TimedStep>& layers = explanation.steps;
  FindingList list(explanation);
  // A layer that goes takes its reformats along.
  const auto add_by_role = [&](const char* kind, Role role, bool goes, const char* what, const char* remedy) {
    Finding finding = list.gather(kind, [&](int index) {
      const TimedStep& layer = layers[index];
      return main_role(layer, explanation.nodes) == role && removed[index] == goes ? layer.excess_ms() : 0;
    });
    list.keep_nodes_with_role(finding, role);
    if (finding.nodes.empty()) return;
    std::set<std::string> ops;
    for (const int node : finding.nodes) ops.insert(explanation.nodes[node].op_type);
    const std::string noun = ops.size() == 1 ? *ops.begin() + " node" : "node";
    list.add(finding,
             fmt::format("{} {}, in {} with reformats counted.", counted(finding.nodes.size(), noun), what,
                         counted(finding.steps.size(), "layer")),
             remedy);
  };
  add_by_role(
      "short_reduction", Role::short_reduction, true, "slow over a short axis",
      "'outpace simplify' removes them: it writes slices and adds, which fuse with their neighbours.");
  add_by_role("short_reduction", Role::short_reduction, false, "slow over a short axis",
              "'outpace simplify' does not remove these. Write them as slices and elementwise operators in "
              "the model.");
  add_by_role("cancelling_transposes", Role::transpose, true, "that the model can do without",
              "'outpace simplify' removes them.");
  add_by_role("foldable", Role::map, true, "that the model can do without",
              "'outpace simplify' removes them, or folds them into their neighbours.");
  const Finding reformats = list.gather(
      kReformat, [&](int index) { return layers[index].kind == kReformat ? layers[index].ms : 0; });
  list.add(
      reformats,
      fmt::format("{} between formats or types, with nothing computed.",
                  counted(reformats.steps.size(), "reformat")),
      "'outpace simplify' does not remove these. Keep neighbouring layers in one precision, use channels in "
      "multiples of 8, and set --inputIOFormats and --outputIOFormats.");
  list.add_slow_steps([](const TimedStep& /*layer*/) {
    return "'outpace simplify' does not remove these. Try a newer TensorRT, more workspace or other shapes.";
  });
  return std::move(list).ranked();
}

}  // namespace

Explanation explain_trt_profile(const std::string& name, const onnx::Source& source,
                                const InputShapes& shapes, Precision precision,
                                const std::vector<ProfiledLayer>& layers) {
  Explanation result{
      .model = name, .device = "a TensorRT profile", .precision = std::string(name_of(precision))};
  const Graph graph = graph_of_all_nodes(source, shapes, result.notes);
  result.nodes = model_nodes(source, graph);
  const std::vector<std::string> names = transformed(layers, &ProfiledLayer::name);
  const std::vector<LayerMatch> matches = match_layers(names, source, result.nodes);
  const LayerWork work(graph, precision);
  for (size_t i = 0; i < layers.size(); ++i) {
    const LayerMatch& match = matches[i];
    const char* kind = match.is_guess ? "guessed" : (match.nodes.empty() ? "unmapped" : "layer");
    TimedStep& step = result.steps.emplace_back(TimedStep{
        .kind = match.is_reformat ? kReformat : kind, .kernel = layers[i].name, .ms = layers[i].ms});
    attribute(step, match.nodes, result.nodes, true);
    if (match.is_reformat) step.op = "(reformat)";
    if (!match.is_reformat) work.measure(step);
    if (match.nodes.empty()) result.unmapped.push_back(static_cast<int>(i));
    result.serial_ms = result.ms += step.ms;
  }
  if (result.unmapped.size() == layers.size()) {
    fail(ErrorKind::bad_input,
         "no layer of the profile matches a node of {}. Name the ONNX file that the engine was built from.",
         name);
  }
  result.limits = best_rates(result);
  const std::vector<bool> removed = removed_layers(source, result);
  for (size_t i = 0; i < layers.size(); ++i) {
    TimedStep& step = result.steps[i];
    set_limit(step, true, result.limits);
    if (step.bytes == 0) step.limit_ms = step.ms;  // its work is unknown, so it is not blamed
    const bool leaves_no_work = removed[i] && main_role(step, result.nodes) != Role::short_reduction;
    if (step.kind == kReformat || leaves_no_work) step.limit_ms = 0;
  }
  result.findings = find_in_profile(result, removed);
  return result;
}

}  // namespace outpace
