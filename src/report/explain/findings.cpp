#include "report/explain/findings.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/error.h"
#include "base/spelling.h"
#include "ir/custom_call.h"
#include "plan/storage_type.h"
#include "report/explain/finding_list.h"
#include "report/explain/prediction.h"
#include "report/table.h"

namespace outpace {
namespace {

// The share of a tensor core's work that is not padding. Depthwise convolutions do not use them.
double useful_share(const Step& step) {
  constexpr int64_t kTileChannels = 8, kColours = 4;
  if (step.kind != StepKind::conv && step.kind != StepKind::matmul) return 1;
  const Shape& weights = step.operands[1].shape;
  int64_t depth = weights[weights.size() - 2], width = weights.back();
  if (const auto* conv = std::get_if<Conv>(&step.attributes)) {
    if (conv->groups > 1 && weights[1] == 1) return 1;
    depth = weights[1];
    width = weights[0] / conv->groups;
  }
  if (depth <= kColours) depth = kTileChannels;  // a picture's, which nobody can change
  return static_cast<double>(depth * width) /
         static_cast<double>(round_up(depth, kTileChannels) * round_up(width, kTileChannels));
}

int64_t float32_bytes_in_arena(const Plan& plan, const Step& step) {
  int64_t bytes = 0;
  for (const Instruction& access : step.region.code) {
    if (access.buffer < 0) continue;
    const Buffer& buffer = plan.buffers[access.buffer];
    if (buffer.space == Space::arena && buffer.dtype == DType::f32)
      bytes += reach_of(step.region, access) * size_of(DType::f32);
  }
  return std::min(bytes, step.bytes);
}

// More work can help a step that is far from its limit only if it is over within a few launches' time.
std::string remedy_for_slow(const TimedStep& step, const DeviceLimits& limits) {
  constexpr double kFewLaunches = 10;
  if (step.ms < kFewLaunches * limits.launch_seconds * 1e3)
    return "They are too short to fill the device. Run a larger batch.";
  if (step.kind == "conv" || step.kind == "matmul" || step.kind == "attention")
    return "Outpace's kernels are slow on these shapes, and the model is not at fault. Please report them.";
  return "The limit counts only their memory traffic. Unless each element takes much arithmetic, Outpace's "
         "kernel is at fault.";
}

std::string remedy_for_custom(const CustomCall& call, bool on_gpu) {
  if (on_gpu && call.through_host)
    return "Give it a CUDA function: each run now waits for the GPU, and copies its tensors to the host and "
           "back.";
  if (on_gpu && !call.capturable)
    return "Make it capturable: it now splits the CUDA graph, and keeps branches from overlapping.";
  return "Speed up its code, or express it in ONNX's operators, which Outpace can fuse.";
}

class PlanInspector {
 public:
  PlanInspector(const Explanation& explanation, const Compilation& compilation)
      : explanation_(explanation),
        compilation_(compilation),
        steps_(explanation.steps),
        plan_(compilation.plan),
        list_(explanation) {}

  // A step goes to the first finding that claims it, so the more specific ones come first.
  std::vector<Finding> run() && {
    std::set<std::string> unplanned = disabled_in(Switch::Stage::backend, compilation_.disabled);
    unplanned.merge(disabled_in(Switch::Stage::import, compilation_.disabled));
    for (const std::string& name : compilation_.disabled) {
      if (!unplanned.contains(name)) find_switched_off(name);
    }
    find_custom_operators();
    find_kept_nodes();
    find_loops();
    find_near_fusions();
    find_float64();
    find_layout_copies();
    if (compilation_.target.has_tensor_cores && plan_.precision != Precision::fp32) find_thin_channels();
    if (has_16_bits(plan_.precision)) find_float32();
    find_launches();
    find_slow_steps();
    find_heavy_steps();
    if (explanation_.benchmark) find_in_timing(explanation_, compilation_, list_);
    return std::move(list_).ranked();
  }

 private:
  bool has_role(int step, Role role) const {
    return std::ranges::any_of(steps_[step].nodes,
                               [&](int node) { return explanation_.nodes[node].role == role; });
  }

  // The stake is what a plan with the optimization is predicted to save.
  void find_switched_off(const std::string& name) {
    std::set<std::string> others = compilation_.disabled;
    others.erase(name);
    const PlanTarget& target = compilation_.target;
    const Plan better = plan_for(optimize_for(compilation_.imported, target, others), target, others);
    const double saving_ms = std::max(explanation_.ms - predict_ms(better, plan_, explanation_), 0.0);
    const std::string remedy = fmt::format("Take '{}' out of --disable.", name);
    if (name != kShortReductions && name != kTransposes) {
      return list_.add({.kind = "switched_off", .ms = saving_ms},
                       fmt::format("'{}' is switched off. With it, the plan has {} instead of {}.", name,
                                   counted(better.steps.size(), "step"), steps_.size()),
                       remedy);
    }
    const Role role = name == kTransposes ? Role::transpose : Role::short_reduction;
    Finding finding = list_.gather("avoidable_traffic", [&](int step) {
      return !plan_.steps[step].is_anchor() && has_role(step, role) ? steps_[step].ms : 0;
    });
    list_.keep_nodes_with_role(finding, role);
    if (finding.nodes.empty()) return;
    finding.ms = saving_ms;
    const std::string text = fmt::format(
        "Avoidable traffic: {} of {} moved through memory by {}, which neighbouring steps can absorb.",
        byte_count(bytes_of(finding)), role == Role::transpose ? "tensors" : "short sums",
        counted(finding.nodes.size(), explanation_.nodes[finding.nodes[0]].op_type + " node"));
    list_.insist(std::move(finding), text, remedy);
  }

  // The stake is what a plan without them is predicted to save.
  void find_kept_nodes() {
    const Float32Nodes& kept = compilation_.target.float32;
    if (kept.empty() || compilation_.target.options.precision == Precision::fp32) return;
    Finding finding = list_.gather("kept_float32", [&](int step) {
      return keeps_float32(plan_.origins, plan_.steps[step].origins) ? steps_[step].ms : 0;
    });
    std::erase_if(finding.nodes, [&](int node) {
      const std::string& name = explanation_.nodes[node].name;
      return !kept.is_pinned(name) && kept.promotion_of(name) == nullptr;
    });
    PlanTarget target = compilation_.target;
    target.float32 = {};
    const std::set<std::string>& disabled = compilation_.disabled;
    const Plan narrow = plan_for(optimize_for(compilation_.imported, target, disabled), target, disabled);
    finding.ms = std::max(explanation_.ms - predict_ms(narrow, plan_, explanation_), 0.0);
    std::vector<std::string> promoted, parts;
    for (const auto& [name, promotion] : kept.promoted) promoted.push_back(name);
    if (!kept.pinned.empty())
      parts.push_back("pinned by " + first_few({kept.pinned.begin(), kept.pinned.end()}));
    if (!promoted.empty()) parts.push_back("promoted by the check of precision: " + first_few(promoted));
    const std::string text = fmt::format("Nodes are kept in float32 in {}, {}.",
                                         counted(finding.steps.size(), "step"), joined(parts, "; "));
    list_.insist(std::move(finding), text,
                 promoted.empty() ? "Pin fewer nodes: a pinned product cannot use tensor cores."
                                  : "Scale the model's values into 16 bits, or try another precision.");
  }

  void find_custom_operators() {
    std::map<std::string, const CustomCall*> calls;
    for (const Step& step : plan_.steps) {
      if (const auto* custom = std::get_if<Custom>(&step.attributes))
        calls[custom->call->name] = custom->call.get();
    }
    for (const auto& entry : calls) {
      Finding finding = list_.gather("custom_operator", [&](int step) {
        const auto* custom = std::get_if<Custom>(&plan_.steps[step].attributes);
        const bool matches = custom != nullptr && custom->call->name == entry.first;
        return matches ? std::max(steps_[step].ms, std::numeric_limits<double>::min()) : 0;
      });
      const std::string text = fmt::format(
          "The custom operator '{}' runs in {}. Nothing fuses with it, and its tensors keep the model's "
          "types and layout.",
          entry.first, counted(finding.steps.size(), "step"));
      list_.insist(std::move(finding), text,
                   remedy_for_custom(*entry.second, !compilation_.target.options.cpu_kernels));
    }
  }

  // A step that is over at once is slow for being repeated, whatever its kernel.
  void find_loops() {
    constexpr double kBriefMs = 0.02;
    const std::vector<int>& repeats = compilation_.step_repeats;
    if (repeats.empty()) return;
    Finding finding = list_.gather("loop", [&](int step) {
      return repeats[step] > 1 && steps_[step].ms < kBriefMs * repeats[step] ? steps_[step].excess_ms() : 0;
    });
    if (finding.steps.empty()) return;
    std::vector<int> loops;
    for (const HostSync& sync : explanation_.benchmark->syncs) {
      const auto node = std::ranges::find(explanation_.nodes, sync.origin.name, &ModelNode::name);
      if (sync.is_for_a_chunk && node != explanation_.nodes.end())
        loops.push_back(static_cast<int>(node - explanation_.nodes.begin()));
    }
    std::erase_if(finding.nodes, [&](int node) { return std::ranges::count(loops, node) > 0; });
    finding.nodes.insert(finding.nodes.begin(), loops.begin(), loops.end());
    list_.add(finding,
              fmt::format("A loop runs {} with little work, the slowest {} times.",
                          counted(finding.steps.size(), "step"), repeats[finding.steps[0]]),
              "Where its iterations do not depend on one another, compute them as one tensor.");
  }

  void find_near_fusions() {
    std::map<std::pair<std::string, std::string>, std::set<int>> declined;
    for (const RewriteNote& note : compilation_.notes) {
      if (!note.declined.empty())
        declined[{note.rule, note.declined}].insert(note.origins.begin(), note.origins.end());
    }
    for (const auto& entry : declined) {
      const auto is_named = [&](int node) { return entry.second.contains(node); };
      // What a fusion spares is the steps that are not anchors: the one with the node, or the one before it.
      const Finding finding = list_.gather("near_fusion", [&](int step) {
        if (plan_.steps[step].is_anchor()) return 0.0;
        const bool feeds = step + 1 < std::ssize(steps_) && plan_.steps[step + 1].is_anchor() &&
                           std::ranges::any_of(steps_[step + 1].nodes, is_named);
        return feeds || std::ranges::any_of(steps_[step].nodes, is_named) ? steps_[step].ms : 0;
      });
      list_.add(
          finding,
          fmt::format("The rewrite '{}' nearly applied, but {}.", entry.first.first, entry.first.second),
          "Change that in the model, if it is not needed, and export it again.");
    }
  }

  // The importer also uses it, as for Fourier transforms, which nobody can export otherwise.
  void find_float64() {
    if (!compilation_.has_float64) return;
    const Finding finding = list_.gather("float64", [&](int step) {
      return steps_[step].precision == name_of(DType::f64) ? steps_[step].excess_ms() : 0;
    });
    list_.add(finding,
              fmt::format("The model computes in float64 in {}, for which Outpace has no fast kernels.",
                          counted(finding.steps.size(), "step")),
              "Export those nodes in float32.");
  }

  // Whether it only changes the layout of one of the model's own inputs or outputs, for a convolution.
  bool converts_an_image(const Step& step) const {
    const auto is_image = [&](BufferId id) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.space != Space::input && buffer.space != Space::output) return false;
      const auto& ports = buffer.space == Space::input ? plan_.inputs : plan_.outputs;
      return compilation_.segment_runs == 1 && is_float(buffer.dtype) && ports[buffer.port].shape.size() >= 4;
    };
    return std::ranges::count(plan_.steps, StepKind::conv, &Step::kind) > 0 &&
           (std::ranges::any_of(step.reads, is_image) || std::ranges::any_of(step.writes, is_image));
  }

  void find_layout_copies() {
    for (const bool at_ports : {true, false}) {
      const Finding finding = list_.gather("layout_copy", [&](int step) {
        const Step& planned = plan_.steps[step];
        return planned.kind == StepKind::copy && converts_an_image(planned) == at_ports ? steps_[step].ms : 0;
      });
      list_.add(
          finding,
          fmt::format(
              "{} of traffic in {} with no arithmetic{}.", byte_count(bytes_of(finding)),
              counted(finding.steps.size(), "step"),
              at_ports ? ", between the model's inputs or outputs and its channels-last convolutions" : ""),
          at_ports ? "" : "Outpace could not fold these moves into their neighbours.");
    }
  }

  // Steps are scaled to the run. One that is slow only for that reason says nothing of its kernel.
  void find_slow_steps() {
    constexpr double kMostStretch = 1.5;
    const std::optional<Benchmark>& benchmark = explanation_.benchmark;
    const bool is_doubtful =
        benchmark && unstable_ms(*benchmark, explanation_.limits, compilation_.segment_runs) > 0 &&
        explanation_.ms > kMostStretch * std::min(explanation_.serial_ms, benchmark->latency.median);
    list_.add_slow_steps([&](const TimedStep& step) {
      return is_doubtful ? "The timing is too unstable to say why."
                         : remedy_for_slow(step, explanation_.limits);
    });
  }

  // Near their limits, but a large part of the run: one convolution or product, or all steps of another
  // operator.
  void find_heavy_steps() {
    constexpr double kPercentOfAnAnchor = 30, kPercentOfOthers = 15;
    constexpr size_t kFewestSteps = 10;
    if (steps_.size() < kFewestSteps) return;
    for (const Rollup& op : time_by_op(steps_)) {
      const Finding finding = list_.gather("heavy", [&](int index) {
        const TimedStep& step = steps_[index];
        const bool counts =
            !plan_.steps[index].is_anchor() || explanation_.percent(step.ms) >= kPercentOfAnAnchor;
        return step.op == op.name && counts && step.bound != Bound::launch &&
                       step.ms <= kSlowFactor * step.limit_ms
                   ? step.ms
                   : 0;
      });
      if (explanation_.percent(finding.ms) < kPercentOfOthers) continue;
      list_.add(
          finding,
          fmt::format("{} near the limit, but with much to do, the most on {}.",
                      counted(finding.steps.size(), op.name + " step"), steps_[finding.steps[0]].shapes),
          "Only smaller tensors or fewer such nodes will help.");
    }
  }

  void find_thin_channels() {
    const Finding finding = list_.gather("channels", [&](int step) {
      return std::min(steps_[step].excess_ms(), steps_[step].ms * (1 - useful_share(plan_.steps[step])));
    });
    if (finding.steps.empty()) return;
    list_.add(finding,
              fmt::format("Channel counts leave tensor cores partly idle in {}, the worst on {}.",
                          counted(finding.steps.size(), "step"), steps_[finding.steps[0]].shapes),
              "Make the input and output channels of each group multiples of 8.");
  }

  void find_float32() {
    const Finding finding = list_.gather("float32", [&](int step) {
      if (steps_[step].bound != Bound::memory) return 0.0;
      const auto wide = static_cast<double>(float32_bytes_in_arena(plan_, plan_.steps[step]));
      return steps_[step].ms * wide / 2 / static_cast<double>(steps_[step].bytes);
    });
    list_.add(
        finding,
        fmt::format("Tensors stay in float32 in {}, because they need its range or its last digits.",
                    counted(finding.steps.size(), "step")),
        "Squares, sums, exponentials and huge masks cause it. Use LayerNormalization or Softmax nodes, and "
        "masks within 65504.");
  }

  void find_launches() {
    constexpr double kBoundPercent = 15;
    const Finding finding = list_.gather(
        "launches", [&](int step) { return steps_[step].bound == Bound::launch ? steps_[step].ms : 0; });
    if (explanation_.percent(finding.ms) < kBoundPercent) return;
    list_.add(finding,
              fmt::format("Bound by launches: starting a step costs more than its work in {} of {}.",
                          finding.steps.size(), counted(steps_.size(), "step")),
              "Run a larger batch, or several contexts at once: both cost little more time.");
  }

  int64_t bytes_of(const Finding& finding) const {
    int64_t bytes = 0;
    for (const int step : finding.steps) bytes += steps_[step].bytes;
    return bytes;
  }

  const Explanation& explanation_;
  const Compilation& compilation_;
  const std::vector<TimedStep>& steps_;
  const Plan& plan_;
  FindingList list_;
};

}  // namespace

std::vector<Finding> find_in_plan(const Explanation& explanation, const Compilation& compilation) {
  return PlanInspector(explanation, compilation).run();
}

}  // namespace outpace
