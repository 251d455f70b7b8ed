#include "simplify/simplify.h"

#include <algorithm>

#include "base/error.h"
#include "onnx/import/ops/table.h"
#include "simplify/rules.h"

namespace outpace::onnx {
namespace {

// Every sweep leaves a valid model, so stopping early only costs a few rewrites.
constexpr int kMostSweeps = 200;

struct Simplification {
  std::string_view name;
  bool (*apply)(simplify::Editor&, const SourceNode&);
};

constexpr Simplification kSimplifications[] = {
    {"no-ops", simplify::drop_no_op},
    {"branches", simplify::inline_branch},
    {"reshapes", simplify::fold_shape_comparison},
    {"reshapes", simplify::merge_reshapes},
    {"slices", simplify::merge_slices},
    {"concats", simplify::merge_concats},
    {"dilation", simplify::recover_dilation},
    {"transposes", simplify::merge_transposes},
    {"transposes", simplify::sink_transposes},
    {"pads", simplify::fold_pad},
    {"pads", simplify::fold_crop},
    {"weights", simplify::fold_into_weights},
    {"gemm", simplify::form_gemm},
    {"short-sums", simplify::unroll_short_sum},
};

}  // namespace

std::vector<std::string> simplification_names() {
  std::vector<std::string> names;
  for (const Simplification& rule : kSimplifications) {
    if (names.empty() || names.back() != rule.name) names.emplace_back(rule.name);
  }
  return names;
}

Simplified simplify_model(const Source& source, const std::set<std::string>& disabled) {
  if (source.graph.outputs.empty()) fail(ErrorKind::invalid_model, "the model has no outputs");
  simplify::Editor editor(source);
  // Older operators broadcast by rules that only the importer's respelling knows.
  if (editor.opset() < kOldestOpset || editor.opset() > kNewestOpset) {
    fail(ErrorKind::unsupported,
         "the model uses opset {}, and opsets {} to {} can be simplified; convert it with "
         "onnx.version_converter",
         editor.opset(), kOldestOpset, kNewestOpset);
  }
  Simplified result;
  const auto visit = [&](const SourceNode& node) {
    return std::ranges::any_of(kSimplifications, [&](const Simplification& rule) {
      const std::string name(rule.name);
      return !disabled.contains(name) && rule.apply(editor, node) && ++result.rewrites[name] > 0;
    });
  };
  for (int sweeps = 0; sweeps < kMostSweeps && editor.sweep(visit);) ++sweeps;
  result.source = editor.finish();
  return result;
}

}  // namespace outpace::onnx
