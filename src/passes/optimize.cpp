#include "passes/optimize.h"

#include <algorithm>

#include "base/error.h"
#include "passes/driver.h"
#include "passes/fold.h"
#include "passes/siblings.h"

namespace outpace::passes {
namespace {

using Families = std::vector<Family>;

constexpr std::string_view kFoldLargeConstants = "fold-large-constants";

Families joined(Families families, const Families& more) {
  families.insert(families.end(), more.begin(), more.end());
  return families;
}

Families tidying() { return {constant_rules(), algebra_rules(), view_rules()}; }

// Formulas are recognized before anything moves, which would scatter their parts.
Families recognizing() {
  return joined(tidying(), {slice_rules(), activation_rules(), normalization_rules(), attention_rules()});
}

Families folding() { return joined(recognizing(), {sinking_rules(), weight_rules(), convolution_rules()}); }

// Waits until scales have gone into weights, because it puts slices and pools between the two.
Families narrowing() { return joined(folding(), {narrowing_rules()}); }

Families all_families() { return joined(narrowing(), {tensor_core_rules()}); }

class Pipeline {
 public:
  Pipeline(Graph graph, const OptimizeOptions& options) : graph_(std::move(graph)), options_(options) {}

  Graph run(std::vector<RewriteNote>* notes) {
    rewrite(recognizing());
    rewrite(folding());
    rewrite(narrowing());
    const std::vector<RewriteNote> declined = notes_.declined;
    if (is_enabled(kMergeSiblings)) {
      graph_ = merge_siblings(graph_, notes_.applied);
      rewrite(folding());
    }
    if (options_.tensor_cores) rewrite({tensor_core_rules()});
    fold();
    rewrite(tidying());  // a large constant may turn out to be uniform
    fold();
    if (notes != nullptr) {
      notes->insert(notes->end(), notes_.applied.begin(), notes_.applied.end());
      notes->insert(notes->end(), declined.begin(), declined.end());
    }
    return std::move(graph_);
  }

 private:
  bool is_enabled(std::string_view name) const { return !options_.disabled.contains(std::string(name)); }

  void rewrite(const Families& families) {
    std::vector<Rule> rules;
    for (const Family& family : families) {
      for (const Rule& rule : family.rules) {
        if (is_enabled(family.name) && is_enabled(rule.name)) rules.push_back(rule);
      }
    }
    graph_ = rewrite_until_stable(std::move(graph_), rules, notes_);
  }

  void fold() {
    if (is_enabled(constant_rules().name) && is_enabled(kFoldLargeConstants)) graph_ = fold_constants(graph_);
  }

  Graph graph_;
  const OptimizeOptions& options_;
  Notes notes_;
};

void check_names(const std::set<std::string>& disabled) {
  const std::vector<std::string> known = rewrite_names();
  for (const std::string& name : disabled) {
    if (std::ranges::find(known, name) != known.end()) continue;
    std::string list;
    for (const std::string& each : known) list += (list.empty() ? "" : ", ") + each;
    fail(ErrorKind::bad_input, "there is no rewrite named '{}' to disable; choose from {}", name, list);
  }
}

}  // namespace
}  // namespace outpace::passes

namespace outpace {

Graph optimize(const Graph& graph, const OptimizeOptions& options, std::vector<RewriteNote>* notes) {
  passes::check_names(options.disabled);
  return passes::Pipeline(graph, options).run(notes);
}

std::vector<std::string> rewrite_names() {
  std::vector<std::string> names;
  for (const passes::Family& family : passes::all_families()) {
    names.emplace_back(family.name);
    for (const passes::Rule& rule : family.rules) names.emplace_back(rule.name);
  }
  for (const std::string_view name : {passes::kMergeSiblings, passes::kFoldLargeConstants})
    names.emplace_back(name);
  return names;
}

}  // namespace outpace
