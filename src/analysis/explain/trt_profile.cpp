#include "analysis/explain/trt_profile.h"

#include <algorithm>
#include <set>

#include "analysis/baseline.h"
#include "analysis/explain/finding_list.h"
#include "analysis/explain/layer_names.h"
#include "base/error.h"
#include "engine/spelling.h"
#include "onnx/trace.h"
#include "plan/storage_type.h"
#include "region/views.h"

namespace outpace::analysis {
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

  // The transposes that another undoes, with only maps, pads and concatenations between the two.
  std::set<int> cancelling_transposes() const {
    std::set<int> origins;
    for (NodeId first = 0; first < graph_.size(); ++first) {
      if (graph_[first].kind != Kind::permute) continue;
      std::set<NodeId> ahead(consumers_[first].begin(), consumers_[first].end());
      while (!ahead.empty()) {
        const NodeId id = ahead.extract(ahead.begin()).value();
        const Node& node = graph_[id];
        if (node.kind == Kind::map || node.kind == Kind::pad || node.kind == Kind::concat) {
          ahead.insert(consumers_[id].begin(), consumers_[id].end());
        } else if (node.kind == Kind::permute && undoes(node, graph_[first])) {
          origins.insert(node.origins.begin(), node.origins.end());
          origins.insert(graph_[first].origins.begin(), graph_[first].origins.end());
        }
      }
    }
    return origins;
  }

 private:
  static bool undoes(const Node& second, const Node& first) {
    Axes order;
    for (const int axis : second.as<Permute>().order) order.push_back(first.as<Permute>().order[axis]);
    return std::ranges::is_sorted(order);
  }

  const Graph& graph_;
  Precision precision_;
  std::vector<std::vector<NodeId>> consumers_, parts_;
};

Role main_role(const TimedStep& layer, const std::vector<ModelNode>& nodes) {
  Role role = Role::constant;
  for (const int node : layer.nodes) role = std::max(role, nodes[node].role);
  return role;
}

// A view may cost nothing, so it would set no honest rate.
DeviceLimits best_rates(const Explanation& explanation) {
  std::vector<double> flops, bytes, seconds;
  for (const TimedStep& layer : explanation.steps) {
    if (layer.ms <= 0 || layer.kind == kReformat || main_role(layer, explanation.nodes) <= Role::view)
      continue;
    seconds.push_back(layer.ms / 1e3);
    bytes.push_back(static_cast<double>(layer.bytes) / seconds.back());
    if (layer.flops > 0) flops.push_back(static_cast<double>(layer.flops) / seconds.back());
  }
  constexpr double kLongestLaunchSeconds = 1e-5;
  return {distribution_of(flops).p90, distribution_of(bytes).p90,
          std::min(distribution_of(seconds).min, kLongestLaunchSeconds)};
}

std::vector<Finding> find_in_profile(const Explanation& explanation, const std::set<int>& cancelling) {
  const std::vector<TimedStep>& layers = explanation.steps;
  FindingList list(explanation);
  // A layer that goes takes its reformats along.
  const auto add_removable = [&](const char* kind, Role role, const std::function<bool(int node)>& is_removed,
                                 const char* what, const char* remedy) {
    Finding finding = list.gather(kind, [&](int index) {
      const TimedStep& layer = layers[index];
      const bool removed =
          main_role(layer, explanation.nodes) == role && std::ranges::any_of(layer.nodes, is_removed);
      return removed ? layer.excess_ms() : 0;
    });
    list.keep_nodes_with_role(finding, role);
    if (finding.nodes.empty()) return;
    const std::string op = explanation.nodes[finding.nodes[0]].op_type;
    list.add(finding,
             fmt::format("{} {}, in {} with reformats counted.", counted(finding.nodes.size(), op + " node"),
                         what, counted(finding.steps.size(), "layer")),
             remedy);
  };
  add_removable(
      "short_reduction", Role::short_reduction, [](int /*node*/) { return true; }, "slow over a short axis",
      "'outpace simplify' removes them: it writes slices and adds, which fuse with their neighbours.");
  add_removable(
      "cancelling_transposes", Role::transpose, [&](int node) { return cancelling.contains(node); },
      "undone by another", "'outpace simplify' removes them.");
  const Finding reformats = list.gather(
      kReformat, [&](int index) { return layers[index].kind == kReformat ? layers[index].ms : 0; });
  list.add(
      reformats,
      fmt::format("{} between formats or types, with nothing computed.",
                  counted(reformats.steps.size(), "reformat")),
      "'outpace simplify' does not remove these. Keep neighbouring layers in one precision, use channels in "
      "multiples of 8, and set --inputIOFormats and --outputIOFormats.");
  list.add_slow_steps([](const TimedStep& layer) {
    return layer.op == "Pad" || layer.op == "BatchNormalization"
               ? "'outpace simplify' folds them into a convolution, where one is next to them."
               : "'outpace simplify' does not remove these. Try a newer TensorRT, more workspace or other "
                 "shapes.";
  });
  return std::move(list).ranked();
}

}  // namespace

Explanation explain_trt_profile(const std::string& name, const onnx::Source& source,
                                const InputShapes& shapes, Precision precision,
                                const std::vector<ProfiledLayer>& layers) {
  const Graph graph = onnx::import_until_read(source, shapes);
  Explanation result{.model = name,
                     .device = "a TensorRT profile",
                     .precision = std::string(name_of(precision)),
                     .nodes = model_nodes(source, graph)};
  std::vector<std::string> names;
  names.reserve(layers.size());
  for (const ProfiledLayer& layer : layers) names.push_back(layer.name);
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
  const std::set<int> cancelling = work.cancelling_transposes();
  for (TimedStep& step : result.steps) {
    set_limit(step, true, result.limits);
    const bool cancels = main_role(step, result.nodes) == Role::transpose &&
                         std::ranges::any_of(step.nodes, [&](int node) { return cancelling.contains(node); });
    if (step.kind == kReformat || cancels) step.limit_ms = 0;
    if (step.kind == "unmapped") step.limit_ms = step.ms;  // its work is unknown, so it is not blamed
  }
  result.findings = find_in_profile(result, cancelling);
  return result;
}

}  // namespace outpace::analysis
