#include "onnx/import/ops/selection.h"

#include "onnx/import/ops/helpers.h"

namespace outpace::onnx {
namespace {

Value flattened(Value x) { return along_axis(x, 0, 1); }

// The elements of each row of `x` at that row of `positions`.
Value in_order(Value x, Value positions) {
  Axes sources = axes_between(0, x.rank());
  sources.back() = Gather::kIndexed;
  return gather(x, {positions}, sources, positions.shape());
}

// Undoes in_order for a matrix.
Value in_first_order(Value sorted, Value positions) {
  const Value targets =
      positions + iota(*sorted.builder, sorted.extent(0), 0, 2) * static_cast<double>(sorted.extent(1));
  const Value column = along_axis(sorted, 0, 2);
  return reshape(scatter(column, flattened(targets), column, std::nullopt), sorted.shape());
}

// How many elements of `mask` hold along its last axis, up to and including each.
Value running_count(Value mask) {
  return scan(Op::add, cast(mask, mask.extent(-1) >> 31 == 0 ? DType::i32 : DType::i64), mask.rank() - 1);
}

// They are packed before their number is read, so that little is left to plan for each number.
Value positions_where(const OpNode& node, Value mask, std::vector<Value> kept, std::string_view what) {
  if (element_count(mask.shape()) == 0) return integer_vector(node.builder(), {});
  const auto [packed, count] = packed_positions(mask);
  kept.push_back(packed);
  return cast(slice_axis(packed, 0, 0, node.context().read(count, kept, what).get(0).integer), DType::i64);
}

Bindings top_k(const OpNode& node) {
  const int axis = resolve_axis(node.integer("axis", -1), node.input(0).rank());
  const int64_t count = node.opset() < 10 ? node.required<int64_t>("k") : node.known_integer(1);
  const int last = node.input(0).rank() - 1;
  const Value x = move_axis(node.input(0), axis, last);
  node.ignore("sorted");  // sorted results satisfy both settings
  require(count >= 0 && count <= x.extent(last), "k is {} for an extent of {}", count, x.extent(last));
  const Value positions = sorted_positions(x, node.flag("largest", true), count);
  return {move_axis(in_order(x, positions), last, axis), move_axis(positions, last, axis)};
}

Value nonzero(const OpNode& node) {
  const Value x = node.input(0);
  const Value positions =
      positions_where(node, cast(x, DType::boolean), {}, "the number of elements that are not zero");
  return coordinates_of(positions, x.shape());
}

Value compress(const OpNode& node) {
  const auto* given_axis = node.find<int64_t>("axis");
  const Value x = given_axis != nullptr ? node.input(0) : flattened(node.input(0));
  const int axis = resolve_axis(given_axis != nullptr ? *given_axis : 0, x.rank());
  const Value condition = flattened(cast(node.input(1), DType::boolean));
  const Value within = slice_axis(condition, 0, 0, std::min(condition.extent(0), x.extent(axis)));
  const Value positions = positions_where(node, within, {x}, "the number of slices that are selected");
  const std::optional<Tensor> known = node.context().fold(positions);
  return known ? take_at(x, known->integers(), axis) : take(x, positions, axis);
}

// The rows of a matrix in ascending order, as runs of equal elements. NaNs count as equal.
struct Runs {
  Value order, starts;

  explicit Runs(Value x) : order(sorted_positions(x, false, x.extent(1))) {
    const Value sorted = in_order(x, order);
    const Value later = slice_axis(sorted, 1, 1, x.extent(1) - 1);
    starts = pad_axis(~attains(slice_axis(sorted, 1, 0, x.extent(1) - 1), later), 1, 1, 0, 1);
  }

  // The number of each element's run.
  Value ranks() const { return in_first_order(cast(running_count(starts), DType::i64) - 1, order); }
};

// One row of numbers that compare as the columns of `keys` do. Each round merges pairs of rows.
Value lexicographic_keys(Value keys) {
  if (keys.extent(0) == 0) return filled(*keys.builder, DType::i64, {1, keys.extent(1)}, 0);
  while (keys.extent(0) > 1) {
    const Value ranks = pad_axis(Runs(keys).ranks(), 0, 0, keys.extent(0) % 2);
    const Value pairs = reshape(ranks, {ranks.extent(0) / 2, 2, ranks.extent(1)});
    keys = element_at(pairs, 1, 0) * static_cast<double>(keys.extent(1)) + element_at(pairs, 1, 1);
  }
  return keys;
}

Bindings unique(const OpNode& node) {
  const auto* given_axis = node.find<int64_t>("axis");
  const Value x = given_axis != nullptr ? node.input(0) : flattened(node.input(0));
  const int axis = resolve_axis(given_axis != nullptr ? *given_axis : 0, x.rank());
  const bool ascending = node.flag("sorted", true);
  const Value none = integer_vector(node.builder(), {});
  if (x.extent(axis) == 0) return {x, none, none, none};

  const Runs runs(lexicographic_keys(transposed(as_matrix(move_axis(x, axis, 0), 1))));
  const Value order = flattened(runs.order);
  Value inverse = flattened(runs.ranks());
  std::vector<Value> kept = {x, order};
  if (node.has_output(2)) kept.push_back(inverse);
  const Value starts = positions_where(node, runs.starts, kept, "the number of unique elements");
  Value firsts = take(order, starts, 0);
  Value counts = pad_axis(starts, 0, -1, 1, static_cast<double>(x.extent(axis))) - starts;
  if (!ascending) {
    const Value by_arrival = sorted_positions(firsts, false, firsts.extent(0));
    inverse = take(sorted_positions(by_arrival, false, firsts.extent(0)), inverse, 0);
    counts = take(counts, by_arrival, 0);
    firsts = take(firsts, by_arrival, 0);
  }
  return {take(x, firsts, axis), firsts, inverse, counts};
}

Value corners_of(const OpNode& node) {
  const Value boxes = cast(node.input(0), DType::f32);
  const int64_t format = node.integer("center_point_box", 0);
  require(format == 0 || format == 1, "center_point_box must be 0 or 1");
  if (format == 0) return boxes;
  const Value centre = slice_axis(boxes, 2, 0, 2);
  const Value reach = maximum(slice_axis(boxes, 2, 2, 2), 0) * 0.5;
  return concat({centre - reach, centre + reach}, 2);
}

Value non_max_suppression(const OpNode& node) {
  const ChosenBoxes boxes(node, std::nullopt);
  if (!boxes.kept) return boxes.triples(integer_vector(node.builder(), {}));
  const auto [positions, count] = *boxes.kept;
  return boxes.triples(slice_axis(
      positions, 0, 0, node.context().read(count, {positions}, "the number of boxes").get(0).integer));
}

}  // namespace

ChosenBoxes::ChosenBoxes(const OpNode& node, std::optional<Value> takes_part)
    : scores(node.input(1).shape()) {
  require_rank(node.input(1), 3, "the scores");
  require(node.input(0).shape() == Shape{scores[0], scores[2], 4}, "the boxes do not fit the scores");
  const auto setting = [&](int index, DType dtype, double absent) {
    return node.has_input(index) ? reshape(cast(node.input(index), dtype), {})
                                 : node.builder().scalar(dtype, absent);
  };
  const Value boxes = corners_of(node), most = setting(2, DType::i64, 0);
  const std::optional<Tensor> known = node.context().fold(most);
  const int64_t room = std::clamp<int64_t>(known ? known->get(0).integer : INT64_MAX, 0, scores[2]);
  if (room == 0 || element_count(scores) == 0) return;
  Value ranking = cast(node.input(1), DType::f32);
  // With no threshold, every box takes part. NaN counts as the best score, as it does for TopK.
  if (!node.has_input(4))
    ranking = select(map(Op::is_nan, {ranking}), scalar_like(ranking, kInfinity),
                     maximum(ranking, std::numeric_limits<float>::lowest()));
  if (takes_part) ranking = select(*takes_part, ranking, scalar_like(ranking, -kInfinity));
  const Value chosen =
      suppress(boxes, ranking, setting(4, DType::f32, -kInfinity), setting(3, DType::f32, 0), most, room);
  kept = {slice_axis(chosen, 0, 0, chosen.extent(0) - 1), element_at(chosen, 0, chosen.extent(0) - 1)};
}

Value ChosenBoxes::triples(Value positions) const { return transposed(coordinates_of(positions, scores)); }

PackedPositions packed_positions(Value mask) {
  mask = flattened(mask);
  const int64_t size = mask.extent(0);
  const Value counts = running_count(mask);
  const Value places = cast(select(mask, counts - 1, scalar_like(counts, -1)), DType::i64);
  const Value positions = iota(*mask.builder, size, 0, 2, counts.dtype());
  return {flattened(scatter(positions, places, positions, std::nullopt)), element_at(counts, 0, size - 1)};
}

Value coordinates_of(Value positions, const Shape& shape) {
  Builder& builder = *positions.builder;
  if (shape.empty() || positions.extent(0) == 0)
    return filled(builder, DType::i64, {std::ssize(shape), positions.extent(0)}, 0);
  const Value strides = along_axis(integer_vector(builder, row_major_strides(shape)), 0, 2);
  return map(Op::rem, {positions / strides, along_axis(integer_vector(builder, shape), 0, 2)});
}

OpTable selection_ops() {
  return {
      {"Compress", compress}, {"NonMaxSuppression", non_max_suppression},
      {"NonZero", nonzero},   {"TopK", top_k},
      {"Unique", unique},
  };
}

}  // namespace outpace::onnx
