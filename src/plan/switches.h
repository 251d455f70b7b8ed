#pragma once

#include <cstdint>
#include <set>
#include <string>

namespace outpace {

// The optimizations beyond rewrites, which users can switch off by name.
struct Switches {
  bool index_checks = true, padding = true, recurrences = true;
  bool partners = true, folded_norms = true, pooled_sums = true, mask_surveys = true;
  bool epilogues = true, prologues = true, in_place_concat = true, fused_attention = true, alternation = true;
  // Without these two, each such node is a step of its own, as in an engine that runs layer by layer.
  bool short_reductions = true, transposes = true;
  bool dependent_launch = true, branches = true, wgmma = true, mma = true, libraries = true, split_k = true;
  bool multicast = true, sliding = true, depthwise = true, own_products = true, winograd = true;
  bool whole_run_tuning = true;
};

struct Switch {
  enum class Stage : uint8_t { import, plan, backend };

  const char* name;
  bool Switches::*is_on;
  Stage stage;
};

constexpr const char* kShortReductions = "short-reductions";
constexpr const char* kTransposes = "transposes";

inline constexpr Switch kSwitches[] = {
    {"epilogues", &Switches::epilogues, Switch::Stage::plan},
    {"prologues", &Switches::prologues, Switch::Stage::plan},
    {"partners", &Switches::partners, Switch::Stage::plan},
    {"folded-norms", &Switches::folded_norms, Switch::Stage::plan},
    {"pooled-sums", &Switches::pooled_sums, Switch::Stage::plan},
    {"mask-surveys", &Switches::mask_surveys, Switch::Stage::plan},
    {"in-place-concat", &Switches::in_place_concat, Switch::Stage::plan},
    {"fused-attention", &Switches::fused_attention, Switch::Stage::plan},
    {"alternation", &Switches::alternation, Switch::Stage::plan},
    {kShortReductions, &Switches::short_reductions, Switch::Stage::plan},
    {kTransposes, &Switches::transposes, Switch::Stage::plan},
    {"index-checks", &Switches::index_checks, Switch::Stage::import},
    {"padding", &Switches::padding, Switch::Stage::import},
    {"recurrences", &Switches::recurrences, Switch::Stage::import},
    {"dependent-launch", &Switches::dependent_launch, Switch::Stage::backend},
    {"branches", &Switches::branches, Switch::Stage::backend},
    {"whole-run-tuning", &Switches::whole_run_tuning, Switch::Stage::backend},
    {"wgmma", &Switches::wgmma, Switch::Stage::backend},
    {"mma", &Switches::mma, Switch::Stage::backend},
    {"libraries", &Switches::libraries, Switch::Stage::backend},
    {"split-k", &Switches::split_k, Switch::Stage::backend},
    {"multicast", &Switches::multicast, Switch::Stage::backend},
    {"sliding", &Switches::sliding, Switch::Stage::backend},
    {"depthwise", &Switches::depthwise, Switch::Stage::backend},
    {"own-products", &Switches::own_products, Switch::Stage::backend},
    {"winograd", &Switches::winograd, Switch::Stage::backend},
};

// Names that are not in the table, such as those of rewrites, are passed over.
inline Switches switches_without(const std::set<std::string>& disabled) {
  Switches switches;
  for (const Switch& each : kSwitches) switches.*each.is_on = !disabled.contains(each.name);
  return switches;
}

}  // namespace outpace
