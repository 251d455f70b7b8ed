#include "report/diff/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/compare.h"
#include "base/error.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "engine/execution_context.h"
#include "measure/recorded_run.h"
#include "report/explain/explanation.h"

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

// Removes the pairs of steps with the same work and kernel that also agree in `label`, if there is one.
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

// The float tensors that have one name in both models, and contents in B that are nowhere in A.
// The largest change comes first.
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

// An engine that has run once and is ready to be timed.
struct Contender {
  Contender(const Engine& compiled, std::vector<Tensor> bound)
      : engine(compiled),
        inputs(std::move(bound)),
        run(engine, inputs),
        outputs(allocate_outputs(run.plan())),
        timer(run.make_timer(outputs)) {}

  ComparedModel describe(const std::string& name, double run_ms, int runs) const {
    ComparedModel model{name, engine.backend().device_name(), engine.precision_name(),
                        planned_steps(run.plan(), model_nodes(engine.source(), run.graph()), {},
                                      engine.backend().has_tensor_cores())};
    set_times(model.steps, profile_steps(run, *timer, runs), run_ms);
    return model;
  }

  const Engine& engine;
  std::vector<Tensor> inputs;
  RecordedRun run;
  std::vector<Tensor> outputs;
  std::unique_ptr<Timer> timer;
};

std::vector<Tensor> inputs_for_second(const Engine& a, const std::vector<Tensor>& bound, const Engine& b,
                                      std::string& problem) {
  const std::vector<std::string>& names = a.signature().input_names();
  const bool by_name = std::ranges::is_permutation(names, b.signature().input_names());
  std::vector<NamedTensor> named;
  for (size_t i = 0; i < bound.size(); ++i) named.push_back({by_name ? names[i] : "", bound[i]});
  try {
    return b.signature().bind(named);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::bad_input) throw;
    problem = fmt::format("B does not take A's inputs: {}", error.what());
    return b.signature().bind(sample_inputs_for(b));
  }
}

// Outputs pair up by name if both have the same names, and otherwise in order.
std::vector<OutputCheck> compare_outputs(const Contender& a, const Contender& b,
                                         std::optional<double> tolerance) {
  const std::vector<NamedTensor> expected = named_outputs(a.engine.source(), a.outputs);
  const std::vector<NamedTensor> actual = named_outputs(b.engine.source(), b.outputs);
  const bool by_name =
      std::ranges::is_permutation(expected, actual, {}, &NamedTensor::name, &NamedTensor::name);
  const Tolerance limit{std::max(a.engine.precision(), b.engine.precision()), tolerance};
  std::vector<OutputCheck> checks;
  for (size_t i = 0; i < actual.size(); ++i) {
    const NamedTensor& partner =
        by_name ? *std::ranges::find(expected, actual[i].name, &NamedTensor::name) : expected[i];
    checks.push_back(check_output(actual[i], partner.tensor, limit));
  }
  return checks;
}

}  // namespace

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

std::string Comparison::verdict() const {
  const char* function = !is_equivalent() ? "They compute different functions."
                         : weights.empty()
                             ? "They are equivalent."
                             : "They are equivalent within the tolerance, though some weights differ.";
  const std::string both = fmt::format("A takes {} ms and B {} ms", rounded(times.a_ms), rounded(times.b_ms));
  if (is_noise()) {
    return fmt::format("{} {}: the difference is {}.", function, both,
                       same_steps ? "noise, as they compile to the same steps" : "within the noise");
  }
  return fmt::format("{} {}: B takes {:.1f}% {}.", function, both, 100 * std::abs(times.ratio - 1),
                     times.ratio > 1 ? "longer" : "less time");
}

Comparison compare_engines(const std::string& name_a, const Engine& a, const std::string& name_b,
                           const Engine& b, const std::vector<NamedTensor>& inputs,
                           const CompareOptions& options) {
  constexpr int kFewestStepRuns = 5;
  Comparison result{.weights = changed_weights(a.source(), b.source())};
  const Contender first(a, a.signature().bind(inputs));
  const Contender second(b, inputs_for_second(a, first.inputs, b, result.interface_problem));
  if (result.interface_problem.empty() && first.outputs.size() != second.outputs.size()) {
    result.interface_problem =
        fmt::format("A has {} and B has {}.", counted(first.outputs.size(), "output"), second.outputs.size());
  }
  if (result.interface_problem.empty()) result.outputs = compare_outputs(first, second, options.tolerance);

  result.times =
      time_in_alternation(std::bind_front(&Timer::time_compute, first.timer.get()),
                          std::bind_front(&Timer::time_compute, second.timer.get()), options.seconds);
  const int runs = std::max(result.times.runs_per_round, kFewestStepRuns);
  result.a = first.describe(name_a, result.times.a_ms, runs);
  result.b = second.describe(name_b, result.times.b_ms, runs);
  result.changes = changed_steps(result.a.steps, result.b.steps);
  result.same_steps = result.changes.empty() && result.a.device == result.b.device &&
                      a.options().disabled == b.options().disabled &&
                      to_text(first.run.plan()) == to_text(second.run.plan());
  return result;
}

}  // namespace outpace
