// Padding through the operators that pick elements or branches by their values.

#include <cmath>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/selection.h"
#include "onnx/import/padding/rules.h"

namespace outpace::onnx {
namespace {

// Where a mask holds, as int64 positions in its capacity. Those are in the right order.
Padded positions_where(const PaddedNode& call, Value mask, std::string_view what) {
  const auto [packed, total] = packed_positions(mask);
  const Size count = call.padder.count(total, packed, what);
  return {cast(Padder::fitted(packed, {count}), DType::i64), {count}};
}

Bindings nonzero_live(const PaddedNode& call) {
  const Padded x = call.input(0);
  if (x.value.rank() == 0 || element_count(x.value.shape()) == 0) return {call.at_capacity({x.value})[0]};
  const Padded positions =
      positions_where(call, cast(call.padder.masked(x, padded_axes(x), 0), DType::boolean),
                      "the number of elements that are not zero");
  return call.result(coordinates_of(positions.value, x.value.shape()),
                     {call.integer(x.value.rank()), positions.extents[0]});
}

Bindings compress_live(const PaddedNode& call) {
  Padded x = call.input(0), condition = call.input(1);
  const auto* given_axis = call.node.find<int64_t>("axis");
  if (given_axis == nullptr && x.value.rank() != 1) {
    require_static(x, padded_axes(x));
    x = call.padder.view(along_axis(x.value, 0, 1));
  }
  if (condition.value.rank() != 1) fail_to_pad("a condition that is no vector");
  const int axis = resolve_axis(given_axis != nullptr ? *given_axis : 0, x.value.rank());
  const Size within = least(condition.extents[0], x.extents[axis]);
  if (within.is(0)) fail_to_pad("an empty condition");
  const Value mask = call.padder.masked({cast(condition.value, DType::boolean), {within}}, {0}, 0);
  const Padded positions = positions_where(call, mask, "the number of slices that are selected");
  x.extents[axis] = positions.extents[0];
  return call.result(take(x.value, positions.value, axis), x.extents);
}

Bindings suppression_live(const PaddedNode& call) {
  require_rank(call.input(0).value, 3, "the boxes");
  require_rank(call.input(1).value, 3, "the scores");
  require_static(call.input(0), {2});
  const Size images = call.unify(call.input(0).extents[0], call.input(1).extents[0]);
  const Size count = call.unify(call.input(0).extents[1], call.input(1).extents[2]);
  const Padded boxes = call.input(0), scores{call.input(1).value, {images, call.input(1).extents[1], count}};
  const OpNode node = call.node.with_input(0, Padder::fitted(boxes.value, {images, count, boxes.extents[2]}))
                          .with_input(1, Padder::fitted(scores.value, scores.extents));
  const ChosenBoxes chosen(node, padded_axes(scores).empty()
                                     ? std::nullopt
                                     : std::optional(call.padder.is_live(scores, padded_axes(scores))));
  if (!chosen.kept) return {chosen.triples(integer_vector(node.builder(), {}))};
  const auto [positions, total] = *chosen.kept;
  const Size kept = call.padder.count(total, positions, "the number of boxes");
  return call.result(chosen.triples(Padder::fitted(positions, {kept})), {kept, call.integer(3)});
}

// The padding sorts last, and loses ties because it comes last. NaN is the largest.
Bindings top_k_live(const PaddedNode& call) {
  const bool is_legacy = call.node.opset() < 10;
  const Sizes given = is_legacy ? Sizes{call.integer(call.node.required<int64_t>("k"))} : call.sizes(1);
  require(given.size() == 1, "k must be one number");
  const Padded x = call.input(0);
  const int axis = resolve_axis(call.node.integer("axis", -1), x.value.rank());
  call.guard(at_most(given[0], x.extents[axis]));
  Sizes extents = x.extents;
  const int64_t most = std::min(given[0].capacity(), x.extents[axis].capacity());
  extents[axis] = least(given[0], call.integer(most));
  const double last =
      call.node.flag("largest", true) ? -kInfinity : (is_float(x.value.dtype()) ? NAN : kInfinity);
  std::vector<Value> inputs = {call.padder.masked(x, {axis}, last)};
  if (!is_legacy) inputs.push_back(integer_vector(call.node.builder(), {most}));
  return call.results_like(call.at_capacity(inputs), extents);
}

// One of two tensors, whose extents may differ.
std::optional<Binding> either(const PaddedNode& call, Size condition, const Binding& if_true,
                              const Binding& if_false) {
  const auto is_tensor = [](const Binding& x) {
    return std::holds_alternative<Value>(x) || std::holds_alternative<Padded>(x);
  };
  if (!is_tensor(if_true) || !is_tensor(if_false)) return std::nullopt;
  const Padded first = call.padder.view(if_true), second = call.padder.view(if_false);
  if (first.value.rank() != second.value.rank() || first.value.dtype() != second.value.dtype())
    return std::nullopt;
  Sizes extents(first.extents.size());
  for (size_t axis = 0; axis < extents.size(); ++axis)
    extents[axis] =
        call.padder.algebra().of(Op::select, {condition, first.extents[axis], second.extents[axis]});
  const Value left = Padder::fitted(first.value, extents), right = Padder::fitted(second.value, extents);
  if (element_count(first.value.shape()) == 0) return call.padder.bound({right, extents});
  if (element_count(second.value.shape()) == 0) return call.padder.bound({left, extents});
  return call.padder.bound({select(call.padder.scalar(condition, DType::boolean), left, right), extents});
}

// A detector asks whether it has found anything. Computing both branches saves waiting for the answer.
Bindings branch_live(const PaddedNode& call) {
  const OpNode& node = call.node;
  const Sizes condition = call.padder.formulas_of(node.input(0)).value_or(Sizes());
  if (condition.size() != 1 || !condition[0].is_on_device() || node.input(0).dtype() != DType::boolean)
    return apply_function(call.function, node);
  ControlContext& context = ControlContext::of(node);
  const Value holds = reshape(node.input(0), {});
  std::optional<Bindings> results = context.run_if_cheap(*node.required<Subgraph>("then_branch"), holds);
  const auto others =
      results ? context.run_if_cheap(*node.required<Subgraph>("else_branch"), ~holds) : std::nullopt;
  if (!results || !others || results->size() != others->size()) throw CountsNeeded{condition};
  for (size_t index = 0; index < results->size(); ++index) {
    const std::optional<Binding> chosen = either(call, condition[0], (*results)[index], (*others)[index]);
    if (!chosen) throw CountsNeeded{condition};
    (*results)[index] = *chosen;
  }
  return *results;
}

}  // namespace

PaddingRules selection_padding_rules() {
  return {
      {"Compress", {compress_live, {1}}},
      {"If", {branch_live, {0}}},
      {"NonMaxSuppression", {suppression_live, {0, 1}}},
      {"NonZero", {nonzero_live, {0}}},
      {"TopK", {top_k_live, {1}}},
  };
}

}  // namespace outpace::onnx
