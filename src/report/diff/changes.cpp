#include "report/diff/changes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/compare.h"
#include "base/hash.h"
#include "base/ranges.h"

namespace outpace {
namespace {

std::map<std::string, Tensor> float_weights(const onnx::SourceGraph& graph) {
  std::map<std::string, Tensor> weights;
  const auto add = [&](const std::string& name, const onnx::StoredTensor& stored) {
    if (is_float(stored.data.dtype()) && stored.data.size() > 0) weights.emplace(name, stored.data);
  };
  for (const onnx::StoredTensor& stored : graph.initializers) add(stored.name, stored);
  for (const onnx::SourceNode& node : graph.nodes) {
    if (const auto stored = onnx::stored_constant(node)) add(stored->name, *stored);
  }
  return weights;
}

uint64_t hash_of_contents(const Tensor& tensor) { return hash_bytes(tensor.content()).low; }

using StepList = std::vector<TimedStep>;

// Removes the pairs of like steps that also agree in `label`, if there is one.
void cancel_pairs(StepList& a, StepList& b, const std::string TimedStep::*label) {
  const auto key_of = [label](const TimedStep& step) {
    return signature_of(step) + step.kernel + (label != nullptr ? step.*label : "");
  };
  std::map<std::string, int> in_a, paired;
  for (const TimedStep& step : a) ++in_a[key_of(step)];
  std::erase_if(b, [&](const TimedStep& step) {
    const std::string key = key_of(step);
    return paired[key] < in_a[key] && ++paired[key] > 0;
  });
  std::erase_if(a, [&](const TimedStep& step) { return paired[key_of(step)]-- > 0; });
}

}  // namespace

std::vector<ChangedWeight> changed_weights(const onnx::Source& a, const onnx::Source& b) {
  const std::map<std::string, Tensor> before = float_weights(a.graph);
  std::set<uint64_t> known;
  for (const auto& [name, tensor] : before) known.insert(hash_of_contents(tensor));
  std::vector<ChangedWeight> changes;
  for (const auto& [name, tensor] : float_weights(b.graph)) {
    const auto old = before.find(name);
    if (old == before.end() || known.contains(hash_of_contents(tensor))) continue;
    ChangedWeight change{.name = name, .relative_l2 = difference(tensor, old->second).relative_l2};
    for (const onnx::SourceNode& node : b.graph.nodes) {
      if (std::ranges::count(node.inputs, name) > 0) change.readers.push_back(onnx::display_name(node));
    }
    changes.push_back(std::move(change));
  }
  std::ranges::stable_sort(changes, std::greater(), &ChangedWeight::relative_l2);
  return changes;
}

std::vector<StepChange> changed_steps(StepList a, StepList b) {
  cancel_pairs(a, b, &TimedStep::name);
  cancel_pairs(a, b, &TimedStep::module);
  cancel_pairs(a, b, nullptr);
  // By module and operator, each with the time of its slowest step.
  std::map<std::pair<std::string, std::string>, std::pair<StepChange, double>> groups;
  const auto group_of = [&](const TimedStep& step) -> StepChange& {
    auto& [change, slowest_ms] = groups[{step.module, step.op}];
    if (step.ms >= slowest_ms) {
      slowest_ms = step.ms;
      change.module = step.module;
      change.op = step.op;
      change.node = step.name;
    }
    return change;
  };
  for (const TimedStep& step : a) {
    StepChange& change = group_of(step);
    ++change.a_steps;
    change.a_ms += step.ms;
  }
  for (const TimedStep& step : b) {
    StepChange& change = group_of(step);
    ++change.b_steps;
    change.b_ms += step.ms;
  }
  auto changes = transformed(groups, [](const auto& group) { return group.second.first; });
  std::ranges::stable_sort(changes, std::greater(),
                           [](const StepChange& change) { return std::abs(change.b_ms - change.a_ms); });
  return changes;
}

}  // namespace outpace
