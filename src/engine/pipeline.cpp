#include "engine/pipeline.h"

#include <algorithm>

#include "base/error.h"
#include "base/spelling.h"
#include "plan/planner.h"

namespace outpace {
namespace {

constexpr const char* kEpilogues = "epilogues";
constexpr const char* kInPlaceConcat = "in-place-concat";
constexpr const char* kFusedAttention = "fused-attention";
constexpr const char* kAlternation = "alternation";

std::vector<std::string> backend_names() {
  return {"dependent-launch", "branches", "wgmma",     "libraries",    "split-k",
          "multicast",        "sliding",  "depthwise", "own-products", "winograd"};
}

std::set<std::string> those_among(const std::set<std::string>& disabled,
                                  const std::vector<std::string>& names) {
  std::set<std::string> found;
  for (const std::string& name : names) {
    if (disabled.contains(name)) found.insert(name);
  }
  return found;
}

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
  names.insert(names.end(), {kEpilogues, kInPlaceConcat, kFusedAttention, kAlternation, kShortReductions,
                             kTransposes, kIndexChecks});
  for (std::string& name : backend_names()) names.push_back(std::move(name));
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
  std::set<std::string> rules = those_among(disabled, rewrite_names());
  if (disabled.contains(kShortReductions)) rules.insert("reduce-as-slices");
  if (disabled.contains(kTransposes)) {
    rules.insert({"merge-rearrangements", "permute-after-map", "permute-after-concat", "permute-after-pad",
                  "permute-after-reduce", "rearrangement-after-map"});
  }
  return optimize(std::move(imported),
                  {.tensor_cores = tensor_cores,
                   .disabled = rules,
                   .constants = target.constants,
                   .flexible = target.flexible},
                  notes);
}

Plan plan_for(const Graph& optimized, const PlanTarget& target, const std::set<std::string>& disabled) {
  PlanOptions options = target.options;
  if (disabled.contains(kEpilogues)) options.fuse_epilogues = false;
  if (disabled.contains(kInPlaceConcat)) options.write_in_place = false;
  if (disabled.contains(kFusedAttention)) options.widest_attention = 0;
  if (disabled.contains(kAlternation)) options.cache_bytes = INT64_MAX;
  if (disabled.contains(kShortReductions)) options.fuse_short_reductions = false;
  if (disabled.contains(kTransposes)) options.fuse_transposes = false;
  if (target.float32.empty() || options.precision == Precision::fp32)
    return make_plan(optimized, options, target.constants);
  return plan_keeping(target.float32, optimized, options, target.constants);
}

std::set<std::string> disabled_in_backend(const std::set<std::string>& disabled) {
  return those_among(disabled, backend_names());
}

}  // namespace outpace
