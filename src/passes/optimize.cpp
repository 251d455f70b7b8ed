#include "passes/optimize.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "passes/driver.h"
#include "passes/fold.h"
#include "passes/repetition.h"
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
Families narrowing() { return joined(folding(), {narrowing_rules(), shuffle_rules()}); }

Families all_families() {
  return joined(narrowing(),
                {upsampling_rules(), tensor_core_rules(), separation_rules(false), cpu_kernel_rules(),
                 quantization_rules(ByteProducts::of_unsigned), float8_rules(), packed_weight_rules()});
}

class Pipeline {
 public:
  Pipeline(const OptimizeOptions& options, bool takes_notes)
      : options_(options), taken_(takes_notes ? &notes_ : nullptr) {}

  Graph run(Graph graph) {
    static const Families first = recognizing(), second = folding(), third = narrowing();
    static const Families last = tidying();
    std::vector<Origin> origins = std::exchange(graph.origins, {});
    const bool has_bytes = std::ranges::any_of(graph.nodes, is_byte, &Node::dtype);
    start(std::move(graph));
    if (has_bytes && options_.dither != Dither::none)
      rewrite({dithering_rules(options_.dither == Dither::coarse)});
    if (has_bytes) {
      Families quantized = {quantization_rules(options_.byte_products), packed_weight_rules()};
      if (options_.byte_products == ByteProducts::of_any_kind) quantized.push_back(float8_rules());
      rewrite(quantized);
    }
    rewrite(first);
    rewrite(second);
    rewrite(third);
    std::vector<RewriteNote> declined = std::move(notes_.declined);
    if (is_enabled(kMergeSiblings) && merge_siblings(*driver_, notes_.applied)) rewrite(second);
    if (has_bytes && is_enabled(kMergeSiblings) &&
        merge_quantized_siblings(*driver_, options_.tensor_cores, notes_.applied))
      rewrite(second);
    Families for_kernels = {separation_rules(/*for_gpu=*/!options_.cpu_kernels)};
    if (options_.cpu_kernels) for_kernels.push_back(cpu_kernel_rules());
    if (options_.tensor_cores) for_kernels = joined(for_kernels, {upsampling_rules(), tensor_core_rules()});
    if (rewrite(for_kernels)) rewrite(last);
    Graph result = folded();
    if (has_repetitive_operand(result)) {  // a large constant may turn out to be uniform
      start(std::move(result));
      rewrite(last);
      result = folded();
    }
    if (options_.constants != nullptr) share_constants(result, *options_.constants);
    result.origins = std::move(origins);
    notes_.declined = std::move(declined);
    return result;
  }

  const Notes& notes() const { return notes_; }

 private:
  bool is_enabled(std::string_view name) const {
    return options_.disabled.empty() || !options_.disabled.contains(std::string(name));
  }

  void start(Graph graph) { driver_.emplace(std::move(graph), options_, taken_); }

  bool rewrite(const Families& families) {
    std::vector<Rule> rules;
    for (const Family& family : families) {
      for (const Rule& rule : family.rules) {
        if (is_enabled(family.name) && is_enabled(rule.name)) rules.push_back(rule);
      }
    }
    return driver_->rewrite_until_stable(rules);
  }

  // Ends the driver first, which holds constants that the graph no longer needs.
  Graph folded() {
    Graph graph = driver_->finish();
    if (!is_enabled(constant_rules().name) || !is_enabled(kFoldLargeConstants)) return graph;
    return fold_constants(std::move(graph), options_);
  }

  const OptimizeOptions& options_;
  Notes notes_;
  Notes* taken_;
  std::optional<Driver> driver_;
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

Graph optimize(Graph graph, const OptimizeOptions& options, std::vector<RewriteNote>* notes) {
  if (!options.disabled.empty()) passes::check_names(options.disabled);
  passes::Pipeline pipeline(options, notes != nullptr);
  Graph result = pipeline.run(std::move(graph));
  if (notes != nullptr) {
    const auto& [applied, declined] = pipeline.notes();
    notes->insert(notes->end(), applied.begin(), applied.end());
    notes->insert(notes->end(), declined.begin(), declined.end());
  }
  return result;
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
