#include "plan/mask_survey.h"

#include <algorithm>
#include <cmath>

namespace outpace {
namespace {

constexpr int64_t kFewestQueries = 256, kFewestKeys = 513;

Value without_broadcast(Value x) { return x.kind() == Kind::broadcast ? x.input(0) : x; }

// Splits an axis into tiles and the positions within them, and fills up the last tile.
Value in_tiles(Value x, int axis, Value fill) {
  Shape shape = x.shape(), after(shape.size());
  after[axis] = round_up(shape[axis], kSurveyedTile) - shape[axis];
  shape[axis] = ceil_div(shape[axis], kSurveyedTile);
  shape.insert(shape.begin() + axis + 1, kSurveyedTile);
  return reshape(pad(x, Shape(after.size()), after, fill), shape);
}

}  // namespace

bool is_worth_surveying(const Graph& graph, const Node& attention) {
  const auto [bias, mask, length] = attention.as<Attention>().extras_among(attention.inputs);
  const auto is_shared = [&](const std::optional<NodeId>& id) {
    return !id || (graph[*id].kind == Kind::broadcast && graph[graph[*id].inputs[0]].shape[1] == 1 &&
                   graph[graph[*id].inputs[0]].shape[3] > 1);
  };
  return (bias || mask) && attention.shape[1] > 1 && is_shared(bias) && is_shared(mask) &&
         attention.as<Attention>().scale > 0 && attention.shape[2] >= kFewestQueries &&
         graph[attention.inputs[1]].shape[2] >= kFewestKeys;
}

Value with_survey(Value attention) {
  Builder& builder = *attention.builder;
  Node node = attention.node();
  const Attention attributes = node.as<Attention>();
  const auto [bias, mask, length] = attributes.extras_among(node.inputs);
  const auto number = [&](double value) { return builder.scalar(DType::f32, value); };
  const auto operand = [&](NodeId id) { return without_broadcast({&builder, id}); };
  const int64_t keys = attention.input(1).extent(2);
  constexpr int kRows = 2, kKeys = 3;

  // What the keys beyond the last add is minus infinity.
  Value added = bias ? cast(operand(*bias), DType::f32) : number(0);
  if (length)
    added = select(reshape(prefix(reshape({&builder, *length}, {}), keys), {1, 1, 1, keys}), added,
                   number(-HUGE_VAL));
  if (added.rank() == 0) added = broadcast(added, {1, 1, 1, keys});
  added = in_tiles(added, kKeys, number(-HUGE_VAL));
  Value terms = added, changes = map(Op::abs, {added});
  if (mask) {
    const Value kept = in_tiles(operand(*mask), kKeys, builder.scalar(DType::boolean, 1));
    terms = select(kept, added, added + attributes.fill.value_or(0));
    changes = select(kept, changes, number(1));
  }
  const Shape by_row = {terms.extent(0), 1, terms.extent(kRows), terms.extent(kKeys)};
  const Value tops = reshape(reduce(Op::max, terms, {kKeys + 1}), by_row);
  const Value is_plain =
      map(Op::less_equal, {reshape(reduce(Op::max, changes, {kKeys + 1}), by_row), number(0)});
  Value gaps = reduce(Op::max, tops, {kKeys}) - tops, others = select(is_plain, number(0), number(1));
  if (by_row[kRows] > 1) {
    const Shape by_tile = {by_row[0], 1, ceil_div(by_row[kRows], kSurveyedTile), by_row[kKeys]};
    gaps = reshape(reduce(Op::min, in_tiles(gaps, kRows, number(HUGE_VAL)), {kRows + 1}), by_tile);
    others = reshape(reduce(Op::max, in_tiles(others, kRows, number(0)), {kRows + 1}), by_tile);
  }
  const Value survey = select(map(Op::less, {number(0), others}), gaps, number(kPlainTile));
  node.inputs.push_back(
      broadcast(survey, {node.shape[0], node.shape[1], ceil_div(node.shape[2], kSurveyedTile), by_row[kKeys]})
          .id);
  std::get<Attention>(node.attributes).has_survey = true;
  return builder.add(std::move(node));
}

}  // namespace outpace
