#include "engine/pipeline.h"

#include <algorithm>

#include "base/error.h"
#include "base/spelling.h"

namespace outpace {
namespace {

Plan plan_keeping(const Float32Nodes& nodes, Graph graph, const PlanOptions& options,
                  ConstantCache* constants) {
  std::vector<bool> exact;
  for (Origin& origin : graph.origins) {
    const Promotion* promotion = nodes.promotion_of(origin.name);
    exact.push_back(nodes.is_pinned(origin.name) || (promotion != nullptr && promotion->exact));
    origin.keeps_float32 = exact.back() || promotion != nullptr;
  }
  Plan plan = make_plan(graph, options, constants);
  for (Step& step : plan.steps) {
    if (std::ranges::none_of(step.origins, [&](int origin) { return exact[origin]; }))
      step.keeps_float32 = false;
  }
  return plan;
}

}  // namespace

PlanTarget target_of(const Backend& backend, Precision precision, Float32Nodes float32) {
  return {backend.plan_options(precision), backend.has_tensor_cores(), std::move(float32)};
}

std::vector<std::string> optimization_names() {
  std::vector<std::string> names = rewrite_names();
  for (const Switch& each : kSwitches) names.emplace_back(each.name);
  return names;
}

void check_optimization_names(const std::set<std::string>& names) {
  const std::vector<std::string> known = optimization_names();
  for (const std::string& name : names) {
    if (std::find(known.begin(), known.end(), name) == known.end()) {
      fail(ErrorKind::bad_input, "there is no optimization '{}' to disable. {}", name,
           suggest_among(name, known));
    }
  }
}

Graph optimize_for(Graph imported, const PlanTarget& target, const std::set<std::string>& disabled,
                   std::vector<RewriteNote>* notes) {
  const bool tensor_cores = target.has_tensor_cores && target.options.precision != Precision::fp32;
  const Switches switches = switches_without(disabled);
  std::set<std::string> rules = disabled;
  for (const Switch& each : kSwitches) rules.erase(each.name);
  if (!switches.short_reductions) rules.insert("reduce-as-slices");
  if (!switches.transposes) {
    rules.insert({"merge-rearrangements", "permute-after-map", "permute-after-concat", "permute-after-pad",
                  "permute-after-reduce", "rearrangement-after-map"});
  }
  return optimize(std::move(imported),
                  {.tensor_cores = tensor_cores,
                   .cpu_kernels = target.options.cpu_kernels,
                   .byte_products = target.options.byte_products,
                   .disabled = rules,
                   .constants = target.constants,
                   .defers_shape_constants = target.defers_shape_constants,
                   .spills_constants = target.spills_constants,
                   .dither = target.dither},
                  notes);
}

Plan plan_for(const Graph& optimized, const PlanTarget& target, const std::set<std::string>& disabled) {
  const Switches switches = switches_without(disabled);
  PlanOptions options = target.options;
  if (!switches.epilogues) options.fuse_epilogues = false;
  if (!switches.prologues || !switches.epilogues) options.most_flops_with_prologue = 0;
  if (!switches.partners) options.pairs_columns = false;
  if (!switches.libraries && options.most_flops_with_folded_norm > 0)
    options.most_flops_with_folded_norm = INT64_MAX;  // the limit is for their sake
  if (!switches.folded_norms || !switches.epilogues) options.most_flops_with_folded_norm = 0;
  if (!switches.pooled_sums || !switches.epilogues) options.pools_in_convolutions = false;
  if (!switches.mask_surveys) options.surveys_masks = false;
  if (!switches.in_place_concat) options.write_in_place = false;
  if (!switches.fused_attention) options.widest_attention = 0;
  if (!switches.alternation) options.cache_bytes = INT64_MAX;
  if (!switches.short_reductions) options.fuse_short_reductions = false;
  if (!switches.transposes) options.fuse_transposes = false;
  if (target.float32.empty() || options.precision == Precision::fp32)
    return make_plan(optimized, options, target.constants);
  return plan_keeping(target.float32, optimized, options, target.constants);
}

std::set<std::string> disabled_in(Switch::Stage stage, const std::set<std::string>& disabled) {
  std::set<std::string> found;
  for (const Switch& each : kSwitches) {
    if (each.stage == stage && disabled.contains(each.name)) found.insert(each.name);
  }
  return found;
}

}  // namespace outpace
