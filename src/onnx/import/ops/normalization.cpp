#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

double epsilon_of(const OpNode& node) { return node.real("epsilon", 1e-5F); }

Value per_channel(Value vector, Value x) {
  require(element_count(vector.shape()) == x.extent(1), "a parameter has {} elements for {} channels",
          element_count(vector.shape()), x.extent(1));
  return along_axis(vector, 1, x.rank());
}

Axes all_but_channels(Value x) {
  Axes axes = axes_between(2, x.rank());
  axes.insert(axes.begin(), 0);
  return axes;
}

Value variance_of(Value x, const Axes& axes) {
  const Value deviation = x - mean(x, axes);
  return mean(deviation * deviation, axes);
}

Bindings batch_normalization(const OpNode& node) {
  const Value given = node.input(0);
  const Value x = given.rank() == 1 ? insert_axis(given, 1) : given;
  const DType wide = widened(x).dtype();
  const double momentum = node.real("momentum", 0.9F);
  const bool is_test = node.opset() < 7 && node.flag("is_test");
  const bool training = node.opset() < 14 ? node.has_output(1) && !is_test : node.flag("training_mode");
  const bool spatial = node.flag("spatial", true);
  const Axes measured_axes = spatial ? all_but_channels(x) : Axes{0};

  Value center = cast(node.input(3), wide);
  Value variance = cast(node.input(4), wide);
  Bindings results(1);
  if (training) {
    const auto update = [&](Value& statistic, Value measured, int index) {
      measured = reshape(measured, statistic.shape());
      results.emplace_back(cast(statistic * momentum + measured * (1 - momentum), node.input(index).dtype()));
      statistic = measured;
    };
    update(center, mean(widened(x), measured_axes), 3);
    update(variance, variance_of(widened(x), measured_axes), 4);
    if (node.opset() < 14)
      results.insert(results.end(), {cast(center, x.dtype()), cast(variance, x.dtype())});
  }
  const Value scale = cast(node.input(1), wide) / map(Op::sqrt, {variance + epsilon_of(node)});
  const Value shift = cast(node.input(2), wide) - center * scale;
  const auto placed = [&](Value parameter) { return spatial ? per_channel(parameter, x) : parameter; };
  results[0] = reshape(cast(widened(x) * placed(scale) + placed(shift), x.dtype()), given.shape());
  return results;
}

Value instance_normalization(const OpNode& node) {
  const Value x = node.input(0);
  const Value normal = norm(x, {axes_between(2, x.rank()), epsilon_of(node)});
  return normal * per_channel(node.input(1), x) + per_channel(node.input(2), x);
}

// A norm computes in float32 at least, so only a wider stash type changes anything.
Value stashed_norm(const OpNode& node, Value x, Norm attributes) {
  const bool widen = node.dtype("stash_type", DType::f32) == DType::f64;
  return cast(norm(widen ? cast(x, DType::f64) : x, std::move(attributes)), x.dtype());
}

Value group_normalization(const OpNode& node) {
  const Value x = node.input(0);
  const int64_t groups = node.required<int64_t>("num_groups");
  require(groups > 0 && x.extent(1) % groups == 0, "{} groups do not divide {} channels", groups,
          x.extent(1));
  const Value grouped =
      reshape(x, joined({{x.extent(0), groups, x.extent(1) / groups}, extents_between(x, 2, x.rank())}));
  const Value normal = stashed_norm(node, grouped, {axes_between(2, grouped.rank()), epsilon_of(node)});
  // Opset 21 moved the parameters from the groups to the channels.
  const Value target = node.opset() < 21 ? normal : reshape(normal, x.shape());
  return reshape(target * per_channel(node.input(1), target) + per_channel(node.input(2), target), x.shape());
}

Axes trailing_axes(const OpNode& node) {
  const int rank = node.input(0).rank();
  return axes_between(resolve_axis(node.integer("axis", -1), rank), rank);
}

Bindings layer_normalization(const OpNode& node) {
  const Value x = node.input(0);
  const Axes axes = trailing_axes(node);
  // Before ONNX had this operator, onnxruntime's own gave its result the type of the gain.
  const Value normal = cast(stashed_norm(node, x, {axes, epsilon_of(node)}), node.input(1).dtype());
  Value y = normal * broadcast(node.input(1), x.shape());
  if (node.has_input(2)) y = y + broadcast(node.input(2), x.shape());
  if (node.output_count() == 1) return {y};
  const DType stash = node.dtype("stash_type", DType::f32);
  const Value deviation = map(Op::sqrt, {variance_of(widened(x), axes) + epsilon_of(node)});
  return {y, cast(mean(widened(x), axes), stash), cast(1.0 / deviation, stash)};
}

Value rms_normalization(const OpNode& node) {
  const Value gain = node.input(1);
  const Value normal = stashed_norm(node, node.input(0), {trailing_axes(node), epsilon_of(node), false});
  return cast(normal, gain.dtype()) * broadcast(gain, normal.shape());
}

// onnxruntime puts it in this domain.
Bindings simplified_layer_normalization(const OpNode& node) {
  const Value x = widened(node.input(0));
  const Value magnitude = map(Op::sqrt, {mean(x * x, trailing_axes(node)) + epsilon_of(node)});
  return {rms_normalization(node), cast(1.0 / magnitude, node.dtype("stash_type", DType::f32))};
}

Axes normalized_axes(const OpNode& node, Value x) {
  if (node.opset() < 9) return node.flag("across_channels") ? axes_between(0, x.rank()) : all_but_channels(x);
  const auto* given = node.find<Shape>("axes");
  if (node.opset() >= 29 && given != nullptr && given->empty()) return axes_between(0, x.rank());
  return resolve_axes(node.integers("axes", {0, 2, 3}), x.rank());
}

Value mean_variance_normalization(const OpNode& node) {
  const Value x = widened(node.input(0));
  const Axes axes = normalized_axes(node, x);
  Value y = x - mean(x, axes);
  if (node.opset() >= 9 || node.flag("normalize_variance", true))
    y = y / (map(Op::sqrt, {variance_of(x, axes)}) + node.real("epsilon", 1e-9F));
  return cast(y, node.input(0).dtype());
}

Value lp_normalization(const OpNode& node) {
  const Value x = widened(node.input(0));
  const Axes axes = {resolve_axis(node.integer("axis", -1), x.rank())};
  const int64_t order = node.integer("p", 2);
  require(order == 1 || order == 2, "p must be 1 or 2");
  const Value length =
      order == 1 ? reduce(Op::add, map(Op::abs, {x}), axes) : map(Op::sqrt, {reduce(Op::add, x * x, axes)});
  return cast(zero_unless(~equal(length, 0), x / length), node.input(0).dtype());
}

Value local_response_normalization(const OpNode& node) {
  const Value x = widened(node.input(0));
  const int64_t size = node.required<int64_t>("size");
  require(size > 0, "the size must be positive");
  const Value squares = pad_axis(move_axis(x * x, 1, x.rank() - 1), x.rank() - 1, (size - 1) / 2, size / 2);
  const Value sums = drop_axes(reduce(Op::add, window(squares, {{size}, {1}, {1}}), {x.rank()}), {x.rank()});
  const Value base =
      move_axis(sums, x.rank() - 1, 1) * (node.real("alpha", 1e-4F) / static_cast<double>(size)) +
      node.real("bias", 1);
  return cast(x * map(Op::pow, {base, scalar_like(x, -node.real("beta", 0.75F))}), node.input(0).dtype());
}

}  // namespace

OpTable normalization_ops() {
  return {
      {"BatchNormalization", batch_normalization},
      {"GroupNormalization", group_normalization},
      {"InstanceNormalization", instance_normalization},
      {"LRN", local_response_normalization},
      {"LayerNormalization", layer_normalization},
      {"LpNormalization", lp_normalization},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"RMSNormalization", rms_normalization},
      {"SimplifiedLayerNormalization", simplified_layer_normalization},
  };
}

}  // namespace outpace::onnx
