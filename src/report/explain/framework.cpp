#include "report/explain/framework.h"

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include "base/spelling.h"

namespace outpace {
namespace {

// As PyTorch names it. Its legacy exporter repeats a container's name, as in "layer1/layer1.0/conv1".
std::string dotted(const std::string& module) {
  std::vector<std::string> names;
  std::istringstream stream(module);
  for (std::string name; std::getline(stream, name, '/');) {
    if (name.empty()) continue;
    if (!names.empty() && name.starts_with(names.back() + ".")) names.pop_back();
    names.push_back(name);
  }
  return joined(names, ".");
}

std::string cut_at(const std::string& path, int depth) {
  size_t end = path.find('.');
  for (int level = 1; level < depth && end != std::string::npos; ++level) end = path.find('.', end + 1);
  return path.empty() ? "(top level)" : path.substr(0, end);
}

// The least depth at which there are a few modules, and none takes most of the time.
int depth_for(const std::vector<TimedStep>& steps) {
  constexpr int kDeepest = 6;
  constexpr size_t kFew = 5, kTooMany = 60;
  for (int depth = 1; depth < kDeepest; ++depth) {
    std::map<std::string, double> times;
    double total = 0, most = 0;
    for (const TimedStep& step : steps) {
      most = std::max(most, times[cut_at(dotted(step.module), depth)] += step.ms);
      total += step.ms;
    }
    if (times.size() > kTooMany) return std::max(depth - 1, 1);
    if (times.size() >= kFew && 2 * most <= total) return depth;
  }
  return kDeepest;
}

// A runtime names a fused node after one of its nodes or tensors, with some words around that.
class ModuleFinder {
 public:
  ModuleFinder(const onnx::Source& source, const std::vector<ModelNode>& nodes) {
    for (const ModelNode& node : nodes) modules_[node.name] = dotted(node.module);
    add_tensors(source.graph);
  }

  std::optional<std::string> module_of(std::string name) const {
    constexpr std::string_view kFused = "fused ";
    if (name.starts_with(kFused)) name.erase(0, kFused.size());
    for (size_t end = name.size(); end != std::string::npos && end > 0;
         end = name.find_last_of("_/ ", end - 1)) {
      if (const auto found = modules_.find(name.substr(0, end)); found != modules_.end())
        return found->second;
    }
    return std::nullopt;
  }

 private:
  void add_tensors(const onnx::SourceGraph& graph) {
    for (const onnx::SourceNode& node : graph.nodes) {
      for (const onnx::SourceGraph* inner : onnx::subgraphs_in(node.attributes)) add_tensors(*inner);
      const auto found = modules_.find(onnx::display_name(node));
      if (found == modules_.end()) continue;
      for (const std::string& output : node.outputs) modules_.emplace(output, found->second);
    }
  }

  std::map<std::string, std::string> modules_;
};

// A module that has no step of its own, such as an activation, counts with the one that it is fused into.
void merge_fused(std::map<std::string, ModuleTimes>& modules, const std::vector<ModelNode>& nodes,
                 const std::vector<TimedStep>& steps, int depth) {
  for (const TimedStep& step : steps) {
    ModuleTimes& host = modules.at(cut_at(dotted(step.module), depth));
    for (const int node : step.nodes) {
      const auto fused = modules.find(cut_at(dotted(nodes[node].module), depth));
      if (fused == modules.end() || !fused->second.steps.empty()) continue;
      host.module += " + " + fused->first;
      host.framework_ms += fused->second.framework_ms;
      modules.erase(fused);
    }
  }
}

}  // namespace

SideBySide side_by_side(const FrameworkTimes& times, const onnx::Source& source,
                        const std::vector<ModelNode>& nodes, const std::vector<TimedStep>& steps) {
  const int depth = depth_for(steps);
  std::map<std::string, ModuleTimes> modules;
  for (int step = 0; step < std::ssize(steps); ++step) {
    ModuleTimes& module = modules[cut_at(dotted(steps[step].module), depth)];
    module.ms += steps[step].ms;
    module.steps.push_back(step);
  }
  SideBySide result{times.name, times.ms};
  double parts_ms = 0;
  for (const FrameworkTimes::Part& part : times.parts) parts_ms += part.ms;
  const ModuleFinder finder(source, nodes);
  for (const FrameworkTimes::Part& part : times.parts) {
    const std::optional<std::string> module = part.node.empty() ? part.module : finder.module_of(part.node);
    (module ? modules[cut_at(*module, depth)].framework_ms : result.unplaced_ms) +=
        parts_ms > 0 ? part.ms * times.ms / parts_ms : 0;
  }
  if (parts_ms <= 0) result.unplaced_ms = times.ms;
  for (auto& [name, module] : modules) module.module = name;
  merge_fused(modules, nodes, steps, depth);
  for (auto& [name, module] : modules) result.modules.push_back(std::move(module));
  std::ranges::stable_sort(result.modules, std::greater(),
                           [](const ModuleTimes& module) { return module.ms - module.framework_ms; });
  return result;
}

}  // namespace outpace
