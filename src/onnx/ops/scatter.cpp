#include "onnx/ops/helpers.h"
#include "onnx/ops/table.h"

// The graph has no scatter, so each element of the result looks for the updates that land on it.
namespace outpace::onnx {
namespace {

// Each round of updates costs a select over all the data.
constexpr int64_t kMostRounds = 32;

// How an update combines with what is there. Without an op, it replaces it.
struct Combiner {
  std::optional<Op> op;

  explicit Combiner(const OpNode& node) {
    const std::string_view name = node.choice("reduction", {"none", "add", "mul", "min", "max"});
    for (const Op candidate : {Op::add, Op::mul, Op::min, Op::max}) {
      if (outpace::name_of(candidate) == name) op = candidate;
    }
  }

  Value apply(Value data, Value hits, Value update) const {
    return select(hits, op ? map(*op, {data, update}) : update, data);
  }
};

void require_few_rounds(int64_t rounds) {
  if (rounds > kMostRounds) {
    refuse(
        "its indices depend on the values of the model's inputs, which is supported for at most {} updates "
        "along an axis",
        kMostRounds);
  }
}

int64_t checked_index(int64_t index, int64_t extent) {
  require(index >= -extent && index < extent, "index {} is out of range for extent {}", index, extent);
  return index < 0 ? index + extent : index;
}

// Row i of `updates` goes to row targets[i] of `data`. A round applies at most one update to each row.
Value scatter_rows(Value data, Value updates, const Shape& targets, const Combiner& combiner) {
  std::vector<Shape> rounds;
  Shape arrivals(data.extent(0), 0);
  for (int64_t update = 0; update < targets.size(); ++update) {
    const int64_t round = combiner.op ? arrivals[targets[update]]++ : 0;
    if (round == kMostRounds) refuse("more than {} updates are combined into one element", kMostRounds);
    if (round == rounds.size()) rounds.emplace_back(data.extent(0), -1);
    rounds[round][targets[update]] = update;
  }
  for (const Shape& round : rounds) {
    const Value sources =
        integer_vector(*data.builder, round, targets.size() >> 31 == 0 ? DType::i32 : DType::i64);
    data = combiner.apply(data, along_axis(less(-1, sources), 0, 2), take(updates, sources, 0));
  }
  return data;
}

Shape element_targets(const Shape& shape, const Tensor& indices, int axis) {
  const Shape strides = row_major_strides(shape);
  const Shape index_strides = row_major_strides(indices.shape());
  Shape targets = indices.integers();
  for (int64_t update = 0; update < targets.size(); ++update) {
    targets[update] = checked_index(targets[update], shape[axis]) * strides[axis];
    for (int other = 0; other < shape.size(); ++other) {
      if (other != axis)
        targets[update] += update / index_strides[other] % indices.shape()[other] * strides[other];
    }
  }
  return targets;
}

Value scatter_elements(const OpNode& node) {
  Value data = node.input(0);
  const Value indices = node.input(1);
  const Value updates = node.input(2);
  const int axis = resolve_axis(node.integer("axis", 0), data.rank());
  const Combiner combiner(node);
  require(indices.rank() == data.rank() && updates.shape() == indices.shape(),
          "the indices and updates do not fit the data");
  Shape shortfall(data.rank(), 0);
  for (int other = 0; other < data.rank(); ++other) {
    if (other != axis) shortfall[other] = data.extent(other) - indices.extent(other);
    require(shortfall[other] >= 0, "the indices are larger than the data");
  }
  if (const std::optional<Tensor> known = node.context().fold(indices)) {
    const Shape targets = element_targets(data.shape(), *known, axis);
    return reshape(scatter_rows(along_axis(data, 0, 2), along_axis(updates, 0, 2), targets, combiner),
                   data.shape());
  }

  require_few_rounds(indices.extent(axis));
  const auto grown = [&](Value x, double fill) {
    return pad(x, Shape(x.rank(), 0), shortfall, scalar_like(x, fill));
  };
  const Value targets = grown(from_end_if_negative(indices, data.extent(axis)), -1);
  const Value positions = iota(node.builder(), data.extent(axis), axis, data.rank());
  for (int64_t round = 0; round < indices.extent(axis); ++round) {
    data = combiner.apply(data, equal(slice_axis(targets, axis, round, 1), positions),
                          slice_axis(grown(updates, 0), axis, round, 1));
  }
  return data;
}

Value scatter_tuples(const OpNode& node) {
  const Value data = node.input(0);
  const Value tuples = as_matrix(node.input(1), node.input(1).rank() - 1);
  const Combiner combiner(node);
  require(tuples.extent(1) <= data.rank(), "the indices name more axes than the data has");
  const auto depth = static_cast<int>(tuples.extent(1));
  Value rows = as_matrix(data, depth);
  const Value updates = reshape(node.input(2), {tuples.extent(0), rows.extent(1)});

  if (const std::optional<Tensor> known = node.context().fold(tuples)) {
    Shape targets(tuples.extent(0), 0);
    for (int64_t index = 0; index < known->size(); ++index) {
      const int64_t extent = data.extent(static_cast<int>(index % depth));
      targets[index / depth] =
          targets[index / depth] * extent + checked_index(known->get(index).integer, extent);
    }
    return reshape(scatter_rows(rows, updates, targets, combiner), data.shape());
  }

  require_few_rounds(tuples.extent(0));
  Value targets = filled(node.builder(), DType::i64, {tuples.extent(0), 1}, 0);
  for (int axis = 0; axis < depth; ++axis) {
    targets = targets * static_cast<double>(data.extent(axis)) +
              from_end_if_negative(slice_axis(tuples, 1, axis, 1), data.extent(axis));
  }
  const Value positions = iota(node.builder(), rows.extent(0), 0, 2);
  for (int64_t round = 0; round < tuples.extent(0); ++round) {
    rows = combiner.apply(rows, equal(slice_axis(targets, 0, round, 1), positions),
                          slice_axis(updates, 0, round, 1));
  }
  return reshape(rows, data.shape());
}

}  // namespace

OpTable scatter_ops() {
  return {
      {"Scatter", scatter_elements}, {"ScatterElements", scatter_elements}, {"ScatterND", scatter_tuples}};
}

}  // namespace outpace::onnx
