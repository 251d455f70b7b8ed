#include "onnx/import/ops/scatter.h"

#include <algorithm>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/sliding.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

// A table of each row's update is worth its memory if it is short, or not much longer than the updates.
constexpr int64_t kShortTable = 4096, kMostRowsPerUpdatedElement = 8;

Value combined(std::optional<Op> op, Value data, Value update) {
  if (!op) return update;
  if (data.dtype() != DType::boolean) return map(*op, {data, update});
  return op == Op::add || op == Op::max ? data | update : data & update;
}

struct Block {
  Shape starts, shape;
};

// The block of a tensor of `shape` whose row-major positions are `targets`, if there is one.
std::optional<Block> as_block(const Shape& targets, const Shape& shape) {
  const Shape strides = row_major_strides(shape);
  Block block;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    block.starts.push_back(targets.front() / strides[axis] % shape[axis]);
    block.shape.push_back(targets.back() / strides[axis] % shape[axis] - block.starts[axis] + 1);
    if (block.shape[axis] <= 0) return std::nullopt;
  }
  if (element_count(block.shape) != targets.size()) return std::nullopt;
  const Shape steps = row_major_strides(block.shape);
  for (int64_t i = 0; i < targets.size(); ++i) {
    int64_t expected = targets.front();
    for (size_t axis = 0; axis < shape.size(); ++axis)
      expected += i / steps[axis] % block.shape[axis] * strides[axis];
    if (targets[i] != expected) return std::nullopt;
  }
  return block;
}

// An assignment to a slice, as concatenations along `axis` and those after it.
Value assigned(Value data, const Block& block, Value updates, std::optional<Op> op, int axis) {
  if (axis == block.shape.size()) return combined(op, data, reshape(updates, data.shape()));
  const int64_t start = block.starts[axis], end = start + block.shape[axis];
  std::vector<Value> parts = {
      assigned(slice_axis(data, axis, start, end - start), block, updates, op, axis + 1)};
  if (start > 0) parts.insert(parts.begin(), slice_axis(data, axis, 0, start));
  if (end < data.extent(axis)) parts.push_back(slice_axis(data, axis, end, data.extent(axis) - end));
  return concat(parts, axis);
}

// Each row looks up its update, unless some row has several to combine.
std::optional<Value> looked_up(Value rows, const Shape& targets, Value updates, std::optional<Op> op) {
  if (rows.extent(0) > std::max(kShortTable, kMostRowsPerUpdatedElement * element_count(updates.shape())))
    return std::nullopt;
  Shape table(rows.extent(0), -1);
  for (int64_t update = 0; update < targets.size(); ++update) {
    if (op && table[targets[update]] >= 0) return std::nullopt;
    table[targets[update]] = update;
  }
  const Value sources =
      integer_vector(*rows.builder, table, targets.size() >> 31 == 0 ? DType::i32 : DType::i64);
  return select(along_axis(less(-1, sources), 0, 2), combined(op, rows, take(updates, sources, 0)), rows);
}

// The row-major position among `extents` that each tuple of coordinates names, or -1 if it is out of range.
Value positions_at(const std::vector<Value>& coordinates, const Shape& extents, const Shape& shape,
                   Builder& builder) {
  Value positions = filled(builder, DType::i64, shape, 0);
  Value inside = filled(builder, DType::boolean, shape, 1);
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    const auto extent = static_cast<double>(extents[axis]);
    const Value coordinate = from_end_if_negative(coordinates[axis], extents[axis]);
    positions = positions * extent + coordinate;
    inside = inside & less(-1, coordinate) & less(coordinate, extent);
  }
  return along_axis(select(inside, positions, scalar_like(positions, -1)), 0, 1);
}

// The first axes of `data` are indexed by `coordinates`, which broadcast to `shape`. Known ones give views or
// gathers where they can, since those fuse with their neighbours.
Value scatter_at(const OpNode& node, Value data, const std::vector<Value>& coordinates, const Shape& shape,
                 Value updates, std::optional<Op> op) {
  const auto depth = static_cast<int>(coordinates.size());
  const Shape extents = extents_between(data, 0, depth);
  const Value rows = as_matrix(data, depth);
  updates = reshape(updates, {element_count(shape), rows.extent(1)});
  if (element_count(updates.shape()) == 0) return data;
  const Value targets = positions_at(coordinates, extents, shape, node.builder());
  if (const std::optional<Tensor> folded = node.context().fold(targets)) {
    const Shape known = folded->integers();
    const auto outside = std::ranges::find(known, -1);
    require(outside == known.end(), "the index of update {} is out of range for shape {}",
            outside - known.begin(), outpace::to_string(data.shape()));
    if (const std::optional<Block> block = as_block(known, extents))
      return assigned(data, *block, updates, op, 0);
    if (const std::optional<Value> result = looked_up(rows, known, updates, op))
      return reshape(*result, data.shape());
  }
  return reshape(scatter(rows, targets, updates, op), data.shape());
}

// Indices that were expanded over the last axes of the data move whole rows.
int indexed_depth(Value data, Value indices, int axis) {
  int depth = data.rank();
  while (depth - 1 > axis && indices.kind() == Kind::broadcast && indices.input(0).extent(depth - 1) == 1 &&
         indices.extent(depth - 1) == data.extent(depth - 1))
    --depth;
  return depth;
}

template <bool checks>
Value scatter_elements(const OpNode& node, std::optional<Op> op) {
  const Value data = node.input(0);
  const Value indices = node.input(1);
  const int axis = resolve_axis(node.integer("axis", 0), data.rank());
  require(indices.rank() == data.rank() && node.input(2).shape() == indices.shape(),
          "the indices and updates do not fit the data");
  if (checks) checked_indices(node, indices, data.extent(axis));
  const int depth = indexed_depth(data, indices, axis);
  std::vector<Value> coordinates;
  for (int other = 0; other < depth; ++other) {
    require(other == axis || indices.extent(other) <= data.extent(other),
            "the indices are larger than the data");
    const Value given = depth < data.rank() ? indices.input(0) : indices;
    coordinates.push_back(other == axis ? reshape(given, extents_between(given, 0, depth))
                                        : iota(node.builder(), indices.extent(other), other, depth));
  }
  return scatter_at(node, data, coordinates, extents_between(indices, 0, depth), node.input(2), op);
}

template <bool checks>
Value scatter_tuples(const OpNode& node, std::optional<Op> op) {
  const Value data = node.input(0);
  const Value tuples = as_matrix(node.input(1), node.input(1).rank() - 1);
  require(tuples.extent(1) <= data.rank(), "the indices name more axes than the data has");
  std::vector<Value> coordinates;
  for (int axis = 0; axis < tuples.extent(1); ++axis) {
    coordinates.push_back(element_at(tuples, 1, axis));
    if (checks && element_count(node.input(2).shape()) > 0)
      checked_indices(node, coordinates.back(), data.extent(axis));
  }
  return scatter_at(node, data, coordinates, {tuples.extent(0)}, node.input(2), op);
}

// Scatters inputs 0 and 2. Without an op, an update replaces what is there.
using Scattering = Value (*)(const OpNode& node, std::optional<Op> op);

// What is there counts as one of the terms. The mean of integers is rounded down.
Value scattered_mean(const OpNode& node, Scattering scattering) {
  const Value data = node.input(0), updates = node.input(2);
  require(data.dtype() != DType::boolean, "booleans have no mean");
  const DType wide =
      is_float(data.dtype()) || size_of(data.dtype()) == 8 ? widened(data).dtype() : DType::i64;
  const auto added = [&](Value present, Value terms) {
    return scattering(node.with_input(0, present).with_input(2, terms), Op::add);
  };
  const auto ones_like = [&](Value x) { return filled(node.builder(), DType::i64, x.shape(), 1); };
  const Value sums = added(cast(data, wide), cast(updates, wide));
  const Value counts = cast(added(ones_like(data), ones_like(updates)), wide);
  if (is_float(wide)) return cast(sums / counts, data.dtype());
  return cast(sums / counts - cast(less(map(Op::rem, {sums, counts}), 0), wide), data.dtype());
}

template <Scattering scattering>
Value with_reduction(const OpNode& node) {
  const std::string_view name = node.choice("reduction", {"none", "add", "mul", "min", "max", "mean"});
  if (name == "mean") return scattered_mean(node, scattering);
  for (const Op op : {Op::add, Op::mul, Op::min, Op::max}) {
    if (outpace::name_of(op) == name) return scattering(node, op);
  }
  return scattering(node, std::nullopt);
}

// The indices are row-major positions in the result.
Value max_unpool(const OpNode& node) {
  const Value x = node.input(0);
  const Sliding sliding = read_sliding(node, node.required<Shape>("kernel_shape"));
  require_rank(x, sliding.rank() + 2, "the input");
  require(node.input(1).shape() == x.shape(), "the indices do not fit the input");
  Shape shape = x.shape();
  for (int axis = 0; axis < sliding.rank(); ++axis) {
    shape[axis + 2] = element_count({shape[axis + 2], sliding.strides[axis]}) - sliding.strides[axis] +
                      sliding.taps[axis] - sliding.before[axis] - sliding.after[axis];
  }
  if (node.has_input(2)) shape = node.known_integers(2);
  require(shape.size() == x.rank(), "output_shape is of another rank than the input");
  checked_range(node, node.input(1), 0, element_count(shape) - 1, "index");
  const Value zeros = filled(node.builder(), x.dtype(), {element_count(shape)}, 0);
  return reshape(scatter_at(node, zeros, {node.input(1)}, x.shape(), x, std::nullopt), shape);
}

}  // namespace

Value scatter_elements_in_range(const OpNode& node) { return with_reduction<scatter_elements<false>>(node); }

Value scatter_tuples_in_range(const OpNode& node) { return with_reduction<scatter_tuples<false>>(node); }

OpTable scatter_ops() {
  return {
      {"MaxUnpool", max_unpool},
      {"Scatter", with_reduction<scatter_elements<true>>},
      {"ScatterElements", with_reduction<scatter_elements<true>>},
      {"ScatterND", with_reduction<scatter_tuples<true>>},
  };
}

}  // namespace outpace::onnx
