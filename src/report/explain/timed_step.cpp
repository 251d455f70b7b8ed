#include "report/explain/timed_step.h"

#include <algorithm>
#include <functional>
#include <map>
#include <set>

#include "base/error.h"
#include "base/ranges.h"
#include "base/spelling.h"

namespace outpace {
namespace {

std::string shapes_of_step(const Step& step) {
  const auto operands = transformed(step.operands, [](const View& view) { return to_string(view.shape); });
  const std::string loops = to_string(step.is_routine() ? step.results[0].shape : step.region.extents);
  return operands.empty() ? loops : joined(operands) + " -> " + loops;
}

// An anchor computes in the type of its operands. Any other step is known by that of its largest tensor.
std::string precision_of_step(const Plan& plan, const Step& step, bool has_tensor_cores) {
  const bool has_tf32 = has_tensor_cores && plan.precision != Precision::fp32;
  if (step.multiplies_float8) return "fp8";
  BufferId buffer = !step.operands.empty() ? step.operands[0].buffer : -1;
  if (buffer < 0) {
    for (const Instruction& access : step.region.code) {
      if (access.buffer < 0) continue;
      if (buffer < 0 || plan.buffers[access.buffer].elements >= plan.buffers[buffer].elements)
        buffer = access.buffer;
    }
  }
  switch (const DType dtype = buffer < 0 ? DType::f32 : plan.buffers[buffer].dtype) {
    case DType::f32: return step.is_anchor() && has_tf32 && !step.keeps_float32 ? "tf32" : "fp32";
    case DType::f16: return "fp16";
    case DType::bf16: return "bf16";
    default: return std::string(name_of(dtype));
  }
}

// For each step. One product may write its result in the shape that the next product's node gives it, which
// does not make it that product.
std::vector<std::vector<int>> own_origins(const Plan& plan, const std::vector<ModelNode>& nodes) {
  std::vector<std::vector<int>> all = transformed(plan.steps, [](const Step& step) { return step.origins; });
  std::set<int> later;
  const auto is_anchor = [&](int origin) { return nodes[origin].role == Role::anchor; };
  for (size_t step = all.size(); step-- > 0;) {
    if (!plan.steps[step].is_anchor()) continue;
    std::vector<int> own = all[step];
    std::erase_if(own, [&](int origin) { return is_anchor(origin) && later.contains(origin); });
    if (std::ranges::any_of(own, is_anchor)) all[step] = own;
    later.insert(own.begin(), own.end());
  }
  return all;
}

std::vector<Rollup> roll_up(const std::vector<TimedStep>& steps,
                            const std::function<std::string(const TimedStep&)>& name_for) {
  std::map<std::string, size_t> places;
  std::vector<Rollup> rollups;
  for (const TimedStep& step : steps) {
    const auto [place, added] = places.try_emplace(name_for(step), rollups.size());
    if (added) rollups.push_back({place->first});
    rollups[place->second].ms += step.ms;
    ++rollups[place->second].steps;
  }
  std::ranges::stable_sort(rollups, std::greater(), &Rollup::ms);
  return rollups;
}

}  // namespace

std::string_view name_of(Bound bound) {
  constexpr std::string_view kBounds[] = {"compute", "memory", "launch"};
  return kBounds[static_cast<int>(bound)];
}

void attribute(TimedStep& step, const std::vector<int>& origins, const std::vector<ModelNode>& nodes,
               bool may_be_anchor) {
  constexpr double kMajorShare = 2.0 / 3;
  const auto role_of = [&](const ModelNode& node) {
    return node.role == Role::anchor && !may_be_anchor ? Role::view : node.role;
  };
  int64_t most_work = 0;
  for (const int origin : origins) {
    if (role_of(nodes[origin]) > Role::view) most_work = std::max(most_work, nodes[origin].work);
  }
  const auto rank = [&](const ModelNode& node) {
    const bool is_major = role_of(node) == Role::anchor ||
                          static_cast<double>(node.work) >= kMajorShare * static_cast<double>(most_work);
    return std::tuple(is_major && role_of(node) > Role::view, role_of(node), node.work);
  };
  const ModelNode* main = nullptr;
  // What follows from a size or a loop's counter alone passes for a constant, and may still take a step.
  const auto is_constant = [&](int origin) { return nodes[origin].role == Role::constant; };
  const bool only_constants = std::ranges::all_of(origins, is_constant);
  for (const int origin : origins) {
    if (is_constant(origin) && !only_constants) continue;
    step.nodes.push_back(origin);
    if (main == nullptr || rank(nodes[origin]) > rank(*main)) {
      main = &nodes[origin];
      step.main_node = origin;
    }
  }
  step.name = step.op = "(" + step.kind + ")";
  if (main == nullptr) return;
  step.name = main->name;
  step.op = main->op_type;
  step.module = main->module;
}

void set_limit(TimedStep& step, bool is_anchor, const DeviceLimits& limits) {
  const auto seconds_for = [](int64_t amount, double rate) {
    return rate > 0 ? static_cast<double>(amount) / rate : 0;
  };
  const double seconds[] = {is_anchor ? seconds_for(step.flops, limits.flops_per_second) : 0,
                            seconds_for(step.bytes, limits.bytes_per_second), limits.launch_seconds};
  const double* longest = std::ranges::max_element(seconds);
  step.limit_ms = *longest * 1e3;
  step.bound = static_cast<Bound>(longest - seconds);
}

std::vector<TimedStep> planned_steps(const Plan& plan, const std::vector<ModelNode>& nodes,
                                     const DeviceLimits& limits, bool has_tensor_cores) {
  const std::vector<std::vector<int>> origins = own_origins(plan, nodes);
  std::vector<TimedStep> steps;
  for (const Step& step : plan.steps) {
    TimedStep& timed =
        steps.emplace_back(TimedStep{.kind = std::string(name_of(step.kind)),
                                     .precision = precision_of_step(plan, step, has_tensor_cores),
                                     .shapes = shapes_of_step(step),
                                     .flops = step.flops,
                                     .bytes = step.bytes});
    attribute(timed, origins[steps.size() - 1], nodes, step.is_anchor());
    if (step.kind == StepKind::attention) timed.op = "Attention";
    set_limit(timed, step.is_anchor(), limits);
  }
  return steps;
}

double set_times(std::vector<TimedStep>& steps, const std::vector<StepProfile>& profiles, double run_ms) {
  double serial_ms = 0;
  for (const StepProfile& profile : profiles) serial_ms += profile.microseconds / 1e3;
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i].kernel = profiles[i].tactic;
    steps[i].ms = serial_ms > 0 ? run_ms * profiles[i].microseconds / 1e3 / serial_ms
                                : run_ms / static_cast<double>(steps.size());
  }
  return serial_ms;
}

std::string signature_of(const TimedStep& step) {
  return fmt::format("{} {} {} {} {}", step.kind, step.precision, step.shapes, step.flops, step.bytes);
}

std::vector<Rollup> time_by_op(const std::vector<TimedStep>& steps) {
  return roll_up(steps, [](const TimedStep& step) { return step.op; });
}

std::vector<Rollup> time_by_module(const std::vector<TimedStep>& steps, int depth) {
  return roll_up(steps, [depth](const TimedStep& step) {
    size_t end = step.module.find('/');
    for (int level = 1; level < depth && end != std::string::npos; ++level)
      end = step.module.find('/', end + 1);
    return step.module.empty() ? "(top level)" : step.module.substr(0, end);
  });
}

int telling_depth(const std::vector<TimedStep>& steps) {
  constexpr int kDeepest = 8;
  constexpr size_t kHandful = 5;
  int depth = 1;
  while (depth < kDeepest && time_by_module(steps, depth).size() < kHandful) ++depth;
  return depth;
}

}  // namespace outpace
