#include <algorithm>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

Value gather_slices(const OpNode& node) {
  const Value data = node.input(0);
  const Value indices = node.input(1);
  const int axis = resolve_axis(node.integer("axis", 0), data.rank());
  const Value general = take(data, checked_indices(node, indices, data.extent(axis)), axis);
  const std::optional<Tensor> known = node.context().fold(indices);
  if (!known) return general;

  const int64_t extent = data.extent(axis);
  Shape positions = known->integers();
  for (int64_t& position : positions) {
    if (position < 0) position += extent;
  }
  const Value special = take_at(data, positions, axis);
  const bool is_view = special == data || special.kind() != Kind::gather;
  return is_view || indices.rank() == 1 ? reshape(special, general.shape()) : general;
}

// Each result reads `data` at its own coordinates, except along `axis`.
Value gather_along(Value data, Value indices, int axis, const Shape& shape) {
  Axes sources = axes_between(0, data.rank());
  sources[axis] = Gather::kIndexed;
  return gather(data, {indices}, sources, shape);
}

Value gather_elements(const OpNode& node) {
  const Value data = node.input(0);
  const Value indices = node.input(1);
  require_rank(indices, data.rank(), "the indices");
  const int axis = resolve_axis(node.integer("axis", 0), data.rank());
  return gather_along(data, checked_indices(node, indices, data.extent(axis)), axis, indices.shape());
}

Value gather_tuples(const OpNode& node) {
  const Value data = node.input(0);
  const Value indices = node.input(1);
  const int tuple_axis = resolve_axis(-1, indices.rank());
  const int64_t batch_axes = node.integer("batch_dims", 0);
  require(batch_axes >= 0 && batch_axes <= tuple_axis && indices.extent(-1) <= data.rank() - batch_axes,
          "the indices and batch_dims name more axes than the data has");
  const Shape outer = extents_between(indices, 0, tuple_axis);
  const Shape inner = extents_between(data, static_cast<int>(batch_axes + indices.extent(-1)), data.rank());

  Axes sources = axes_between(0, static_cast<int>(batch_axes));
  std::vector<Value> coordinates;
  for (int64_t index = 0; index < indices.extent(-1); ++index) {
    const Value coordinate = slice_axis(indices, tuple_axis, index, 1);
    if (element_count(inner) > 0)
      checked_indices(node, coordinate, data.extent(static_cast<int>(batch_axes + index)));
    sources.push_back(Gather::kIndexed);
    coordinates.push_back(reshape(coordinate, joined({outer, Shape(inner.size(), 1)})));
  }
  for (int axis = 0; axis < inner.size(); ++axis) sources.push_back(tuple_axis + axis);
  return gather(data, coordinates, sources, joined({outer, inner}));
}

Value one_hot(const OpNode& node) {
  const int64_t depth = node.known_integer(1);
  const Value values = reshape(node.input(2), {2});
  const int rank = node.input(0).rank() + 1;
  const int axis = resolve_axis(node.integer("axis", -1), rank);
  const Value indices = from_end_if_negative(insert_axis(node.input(0), axis), node.opset() < 11 ? 0 : depth);
  return select(equal(indices, iota(node.builder(), depth, axis, rank)), element_at(values, 0, 1),
                element_at(values, 0, 0));
}

Value reverse_sequence(const OpNode& node) {
  const Value x = node.input(0);
  const Axes axes = resolve_axes({node.integer("time_axis", 0), node.integer("batch_axis", 1)}, x.rank());
  const Value time = iota(node.builder(), x.extent(axes[0]), axes[0], x.rank());
  const Value lengths = along_axis(
      checked_range(node, node.input(1), 0, x.extent(axes[0]), "sequence length"), axes[1], x.rank());
  return gather_along(x, select(less(time, lengths), lengths - 1 - time, time), axes[0], x.shape());
}

// Every element of the cache looks for the update that lands on it.
Value tensor_scatter(const OpNode& node) {
  const Value cache = node.input(0);
  const Value update = node.input(1);
  const int axis = resolve_axis(node.integer("axis", -2), cache.rank());
  const auto capacity = static_cast<double>(cache.extent(axis));
  Value source = iota(node.builder(), cache.extent(axis), axis, cache.rank());
  const bool is_circular = node.choice("mode", {"linear", "circular"}) == "circular";
  if (node.has_input(2)) {
    if (!is_circular)
      checked_range(node, node.input(2), 0, cache.extent(axis) - update.extent(axis), "write index");
    source = source - along_axis(node.input(2), 0, cache.rank());
  }
  if (is_circular) {
    source = from_end_if_negative(map(Op::rem, {source, scalar_like(source, capacity)}), cache.extent(axis));
  }
  if (update.extent(axis) == 0) return cache;
  const Value written = less(-1, source) & less(source, static_cast<double>(update.extent(axis)));
  return select(written, gather_along(update, source, axis, cache.shape()), cache);
}

// Scores are [N, C, rest...] and labels [N, rest...].
Value label_loss(const OpNode& node, Value log_probabilities) {
  const Value labels = node.input(1);
  const Value scores = widened(log_probabilities);
  const Value column = insert_axis(labels, 1);
  require_rank(column, scores.rank(), "the labels, with an axis of classes,");
  Value weights = node.has_input(2) ? take(widened(node.input(2)), labels, 0)
                                    : filled(node.builder(), scores.dtype(), labels.shape(), 1);
  Value losses = -drop_axes(gather_along(scores, column, 1, column.shape()), {1}) * weights;
  Value counted_labels = labels;
  if (const auto* ignored = node.find<int64_t>("ignore_index")) {
    const Value counts = ~equal(labels, static_cast<double>(*ignored));
    counted_labels = zero_unless(counts, labels);
    weights = zero_unless(counts, weights);
    losses = zero_unless(counts, losses);
  }
  checked_indices(node, counted_labels, scores.extent(1), "label");
  const std::string_view reduction = node.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](Value x) { return reshape(reduce(Op::add, x, axes_between(0, x.rank())), {}); };
  if (reduction != "none") losses = total(losses);
  return cast(reduction == "mean" ? losses / total(weights) : losses, log_probabilities.dtype());
}

Value negative_log_likelihood(const OpNode& node) { return label_loss(node, node.input(0)); }

Bindings softmax_cross_entropy(const OpNode& node) {
  const Value log_probabilities = log_softmax(node.input(0), 1);
  return {label_loss(node, log_probabilities), log_probabilities};
}

}  // namespace

OpTable gather_ops() {
  return {
      {"Gather", gather_slices},
      {"GatherElements", gather_elements},
      {"GatherND", gather_tuples},
      {"NegativeLogLikelihoodLoss", negative_log_likelihood},
      {"OneHot", one_hot},
      {"ReverseSequence", reverse_sequence},
      {"SoftmaxCrossEntropyLoss", softmax_cross_entropy},
      {"TensorScatter", tensor_scatter},
  };
}

}  // namespace outpace::onnx
