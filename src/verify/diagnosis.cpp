#include "verify/diagnosis.h"

#include <algorithm>

#include "base/error.h"
#include "base/spelling.h"
#include "build/probes.h"
#include "build/quantization_noise.h"
#include "build/trials.h"
#include "engine/custom_operators.h"
#include "measure/recorded_run.h"
#include "verify/conditioning.h"
#include "verify/emulation.h"

namespace outpace {
namespace {

constexpr int kMostDiagnosisTrials = 48, kMostPieces = 8;

// The search keeps later names. These two switches also turn off single rewrites, whose own names say more.
std::vector<std::string> vaguest_first(std::vector<std::string> names) {
  std::stable_partition(names.begin(), names.end(), [](const std::string& name) {
    return name == kShortReductions || name == kTransposes;
  });
  return names;
}

// Without the libraries, nothing rounds as tensor cores do, and mere rounding would be blamed on them.
std::vector<std::string> own_kernel_choices() {
  const std::vector<std::string> all = optimization_names();
  std::set<std::string> names = disabled_in(Switch::Stage::backend, {all.begin(), all.end()});
  names.erase("libraries");
  return {names.begin(), names.end()};
}

class Investigation {
 public:
  Investigation(std::shared_ptr<const Engine> engine, const Sample& inputs, Tolerance tolerance,
                Oracle oracle)
      : engine_(std::move(engine)),
        oracle_(oracle),
        samples_{inputs},
        bound_(engine_->signature().bind(inputs)),
        tolerance_(std::move(tolerance)),
        options_(trial_options(*engine_, samples_)),
        reference_(reference_for(engine_->source())),
        actual_(run_samples(engine_, samples_)) {}

  Diagnosis run(const std::vector<Tensor>& expected) && {
    std::vector<NamedTensor> reference = actual_;
    for (size_t i = 0; i < reference.size(); ++i) reference[i].tensor = reference_[i];
    const bool reference_agrees = all_passed(check_outputs(reference, expected, tolerance_));
    if (!all_passed(check_outputs(actual_, reference_, tolerance_))) {
      find_cause();
      if (result_.cause == Cause::conditioning) check_the_rest();
      if (!reference_agrees && result_.cause != Cause::conditioning)
        result_.text += " The unoptimized float32 graph misses the expected outputs too.";
    } else if (reference_agrees) {
      conclude(Cause::rounding,
               "The engine and the expected outputs are both within the limit of the unoptimized float32 "
               "graph, so they differ by rounding.");
    } else {
      conclude(
          Cause::expected_outputs,
          "The engine agrees with the unoptimized float32 graph, which misses the expected outputs too. "
          "Either those do not belong to this model and these inputs, or an operator is imported wrongly.");
    }
    return std::move(result_);
  }

 private:
  std::vector<Tensor> reference_for(const onnx::Source& source) const {
    return ask(oracle_, source, samples_[0], *engine_).outputs;
  }

  bool passes(const EngineOptions& options) const {
    return all_passed(check_outputs(run_trial(engine_->source(), options, samples_), reference_, tolerance_));
  }

  void conclude(Cause cause, const std::string& text) {
    result_.cause = cause;
    result_.text += text;
  }

  void find_cause() {
    const bool only_when_tuned = passes(options_);
    options_.tune = only_when_tuned;
    if (only_when_tuned && passes(options_)) {
      return conclude(Cause::tactic,
                      "A fresh build passes, so the fault is a race, or lies in the tactics that this engine "
                      "chose. Try --disable dependent-launch,branches and --no-cache.");
    }
    find_first_node();
    if (only_when_tuned)
      return conclude(Cause::tactic, "It passes with --no-tune, so tuning chose a wrong tactic.");
    if (passes_in_float32()) {
      const std::optional<bool> emulated = passes_emulated();
      if (emulated ? !*emulated : !find_optimizations(own_kernel_choices())) return blame_rounding();
      if (!emulated) return;
    }
    if (magnification_) return conclude(Cause::conditioning, "");
    if (!find_optimizations(vaguest_first(optimization_names()))) blame_step();
  }

  // Nothing after a node that magnifies can be compared, so the check starts again there, from the oracle's
  // tensors.
  void check_the_rest() {
    std::optional<Magnification> last = magnification_;
    for (int pieces = 2; pieces <= kMostPieces; ++pieces) {
      const Sample inputs = last->inputs_of_rest;
      Investigation rest(
          std::make_shared<const Engine>(ModelFile{last->rest}, with_shapes_of(last->rest, inputs, options_)),
          inputs, tolerance_, oracle_);
      if (all_passed(check_outputs(rest.actual_, rest.reference_, tolerance_))) return weigh_rounding(pieces);
      rest.find_cause();
      if (rest.result_.cause != Cause::conditioning) {
        rest.result_.text += fmt::format(" Before that, '{}' ({}) is right, but magnifies rounding.",
                                         result_.node, result_.op_type);
        result_ = std::move(rest.result_);
        return;
      }
      last = std::move(rest.magnification_);
    }
    result_.text +=
        fmt::format("So do {} later nodes, after which the model was not checked.", kMostPieces - 1);
  }

  bool is_within(const OutputNoise& reach) const {
    return std::ranges::all_of(check_outputs(actual_, reference_, tolerance_), [&](const OutputCheck& check) {
      return check.passed() || check.relative_l2_error <= reach.at(check.name);
    });
  }

  // Steps that are each a little wrong would pass piece by piece, so the model must be as sensitive as that.
  void weigh_rounding(int pieces) {
    result_.excused = reach_of_rounding(oracle_, *engine_, samples_[0], reference_);
    const bool explains = is_within(result_.excused);
    result_.text += fmt::format(
        "Checked in {} pieces, each from the tensors of {}, the model passes. {}", pieces, name_of(oracle_),
        explains
            ? "It is ill-conditioned: changing the last bits of its weights moves those outputs about as far."
            : "But float32's rounding does not move the outputs that far, so the error of earlier steps adds "
              "up.");
  }

  // Bisects the model by cutting it short. Tapping every tensor instead would undo the fusions under
  // suspicion.
  void find_first_node() {
    const std::vector<const onnx::SourceNode*> nodes = computing_nodes(engine_->source());
    if (nodes.empty()) return;
    size_t right = 0, wrong = nodes.size();  // counts of nodes
    while (wrong - right > 1) {
      const size_t middle = (right + wrong) / 2;
      (start_passes(middle) ? right : wrong) = middle;
    }
    result_.node = onnx::display_name(*nodes[right]);
    result_.op_type = nodes[right]->op_type;
    result_.tactic = tactic_for(result_.node);
    result_.text = fmt::format(
        "The first node to diverge is '{}' ({}){}. ", result_.node, result_.op_type,
        result_.tactic.empty() ? "" : fmt::format(", in a step with the tactic '{}'", result_.tactic));
    magnification_ = find_magnification(oracle_, *engine_, options_, samples_[0], right, tolerance_);
    if (!magnification_) return;
    result_.text +=
        fmt::format("That node is right on exact inputs, and turns an error of {:.1e} in them into {:.1e}. ",
                    magnification_->error_in_inputs, magnification_->error_in_results);
  }

  bool start_passes(size_t count) const {
    const onnx::Source start = truncated(engine_->source(), count);
    if (start.graph.outputs.empty()) return true;
    const Tolerance limits = {tolerance_.precision, tolerance_.fixed,
                              quantization_noise(start, options_, samples_)};
    return all_passed(check_outputs(run_trial(start, options_, samples_), reference_for(start), limits));
  }

  std::string tactic_for(const std::string& node) const {
    const RecordedRun run(*engine_, bound_);
    const Plan& plan = run.plan();
    const std::vector<std::string>& tactics = run.summary().tactics;
    for (size_t step = 0; step < std::min(plan.steps.size(), tactics.size()); ++step) {
      if (std::ranges::any_of(plan.steps[step].origins,
                              [&](int origin) { return plan.origins[origin].name == node; }))
        return tactics[step];
    }
    return "";
  }

  // With the same rewrites, which another precision would change.
  bool passes_in_float32() const {
    if (engine_->precision() == Precision::fp32 || result_.node.empty()) return false;
    EngineOptions options = options_;
    options.float32.pinned = {"*"};
    return passes(options);
  }

  // Whether the same plan passes with other kernels, where those can round as the device does.
  std::optional<bool> passes_emulated() const {
    if (engine_->precision() == Precision::tf32 || !cpu_backend_if_built(0) ||
        !runs_on_host(engine_->source()))
      return std::nullopt;
    EngineOptions options = options_;
    options.backend = std::make_shared<EmulatedBackend>(
        [&](Precision precision) { return target_of(engine_->backend(), precision); });
    return passes(options);
  }

  bool find_optimizations(const std::vector<std::string>& names) {
    const auto passes_without = [&](const std::vector<int>& positions) {
      EngineOptions options = options_;
      for (const int position : positions) options.disabled.insert(names[position]);
      return passes(options);
    };
    EngineOptions plain = options_;
    plain.disabled.insert(names.begin(), names.end());
    if (!passes(plain)) return false;
    for (const int position :
         fewest_that_suffice(static_cast<int>(names.size()), kMostDiagnosisTrials, passes_without))
      result_.optimizations.push_back(names[position]);
    conclude(Cause::optimization, fmt::format("An optimization is at fault: it passes with --disable {}.",
                                              joined(result_.optimizations, ",")));
    return true;
  }

  void blame_rounding() {
    conclude(Cause::rounding,
             fmt::format("The cause is rounding or overflow at {}: it passes with every node in float32. "
                         "Keep {} so with --keep-fp32, or use a higher precision.",
                         name_of(engine_->precision()),
                         magnification_ ? "the nodes before it" : "that node or its module"));
  }

  void blame_step() {
    if (is_within(reach_of_rounding(oracle_, *engine_, samples_[0], reference_))) {
      return conclude(
          Cause::rounding,
          "It fails with every optimization off too, but changing the last bits of the weights moves the "
          "outputs about as far. So float32's rounding is the likely cause.");
    }
    conclude(Cause::tactic,
             oracle_ == Oracle::onnxruntime
                 ? "It fails with every optimization off too, so one of the two runtimes computes that node "
                   "wrongly."
                 : "It fails with every optimization off too, so that node's step is computed wrongly.");
  }

  std::shared_ptr<const Engine> engine_;
  Oracle oracle_;
  std::vector<Sample> samples_;
  std::vector<Tensor> bound_;
  Tolerance tolerance_;
  EngineOptions options_;
  std::vector<Tensor> reference_;
  std::vector<NamedTensor> actual_;
  Diagnosis result_;
  std::optional<Magnification> magnification_;
};

}  // namespace

std::string_view cause_name(Cause cause) {
  constexpr std::string_view kNames[] = {"expected_outputs", "rounding", "optimization", "tactic",
                                         "conditioning"};
  return kNames[static_cast<int>(cause)];
}

Diagnosis diagnose(const std::shared_ptr<const Engine>& engine, const Sample& inputs,
                   const std::vector<Tensor>& expected, const Tolerance& tolerance, Oracle oracle) {
  return Investigation(engine, inputs, tolerance, oracle).run(expected);
}

}  // namespace outpace
