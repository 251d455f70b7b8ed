#include "passes/activation_steps.h"

#include <algorithm>
#include <optional>
#include <set>

#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr size_t kMostSteps = 32;

std::optional<ActivationStep> as_step(const Graph& graph, NodeId id, const std::vector<NodeId>& members) {
  if (id == graph.size() || graph[id].kind != Kind::map || is_cast(graph[id].as<Op>())) return std::nullopt;
  ActivationStep step{graph[id].as<Op>(), {}};
  for (const NodeId input : graph[id].inputs) {
    const auto member = std::ranges::find(members, input);
    const std::optional<double> number = number_of(graph, input);
    if (member != members.end()) {
      step.operands.push_back({static_cast<int>(member - members.begin())});
    } else if (number && graph[input].dtype == graph[members[0]].dtype) {
      step.operands.push_back({ActivationStep::Operand::kNumber, *number});
    } else {
      return std::nullopt;
    }
  }
  return step;
}

}  // namespace

Readers readers_of(const Graph& graph) {
  Readers readers = consumers_of(graph);
  for (const Port& output : graph.outputs) readers[output.node].push_back(graph.size());
  return readers;
}

Activation activation_after(const Graph& graph, const Readers& readers, NodeId start) {
  Activation activation{{}, {start}};
  std::vector<NodeId> members{start};
  std::set<NodeId> pending(readers[start].begin(), readers[start].end());
  while (!pending.empty() && activation.steps.size() < kMostSteps) {
    const NodeId id = pending.extract(pending.begin()).value();
    const std::optional<ActivationStep> step = as_step(graph, id, members);
    if (!step) break;
    members.push_back(id);
    activation.steps.push_back(*step);
    activation.exits.push_back(pending.empty() ? id : -1);
    pending.insert(readers[id].begin(), readers[id].end());
  }
  while (activation.exits.back() < 0) {
    activation.exits.pop_back();
    activation.steps.pop_back();
  }
  return activation;
}

Value apply_steps(const Activation& activation, size_t count, Value x) {
  std::vector<Value> values{x};
  for (size_t index = 0; index < count; ++index) {
    std::vector<Value> operands;
    for (const auto& [source, number] : activation.steps[index].operands) {
      operands.push_back(source == ActivationStep::Operand::kNumber ? filled_like(x, number)
                                                                    : values[source]);
    }
    values.push_back(map(activation.steps[index].op, operands));
  }
  return values.back();
}

}  // namespace outpace::passes
