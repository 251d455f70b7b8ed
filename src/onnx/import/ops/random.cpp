#include <bit>
#include <cmath>
#include <numbers>

#include "onnx/import/ops/bits.h"
#include "onnx/import/ops/control_context.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"
#include "onnx/import/random_key.h"

// Each evaluation of a random operator takes a run of SplitMix64's numbers. Where the run starts follows from
// the call's key, the node's seed and how many draws came before, so every element is computed by itself.
namespace outpace::onnx {
namespace {

Value start_of_draw(const OpNode& node, std::optional<uint64_t> seed) {
  ControlContext& context = ControlContext::of(node);
  const Tensor offset(DType::u64, {});
  *offset.data<uint64_t>() = random_word(seed.value_or(0), context.count_draw());
  const Value word = element_at(context.random_key(), 0, seed ? kWordForSeededNodes : kWordForUnseededNodes);
  return word + context.per_iteration(offset);
}

// The generator's last shift is left out, because it serves only the low bits, which are hardly used.
Value random_words(const OpNode& node, const Shape& shape, std::optional<uint64_t> seed) {
  element_count(shape);  // fails on negative and overflowing extents
  const Shape strides = row_major_strides(shape);
  const int rank = static_cast<int>(shape.size());
  Value x = start_of_draw(node, seed);
  // An axis at a time, so that no constant is as large as the result.
  for (int axis = 0; axis < rank; ++axis) {
    const Value positions = cast(iota(node.builder(), shape[axis], axis, rank), DType::u64);
    x = x + positions * bits_like(x, static_cast<uint64_t>(strides[axis]) * kRandomStep);
  }
  x = (x ^ (x >> 30)) * bits_like(x, kFirstRandomFactor);
  return (x ^ (x >> 27)) * bits_like(x, kSecondRandomFactor);
}

Value random_words(const OpNode& node, const Shape& shape) {
  const auto* seed = node.find<float>("seed");
  if (seed == nullptr) return random_words(node, shape, std::nullopt);
  return random_words(node, shape, std::bit_cast<uint32_t>(*seed));
}

// Strictly between zero and one, from the words' top bits, in float32 unless `dtype` is float64.
Value fraction_of(Value words, DType dtype) {
  const bool is_double = dtype == DType::f64;
  const int bits = is_double ? 52 : 23;
  const Value whole = cast(words >> (64 - bits), DType::i64);
  return (cast(whole, is_double ? DType::f64 : DType::f32) + 0.5) * std::ldexp(1, -bits);
}

Value uniform(const OpNode& node, const Shape& shape, DType dtype) {
  const double low = node.real("low", 0);
  return fraction_of(random_words(node, shape), dtype) * (node.real("high", 1) - low) + low;
}

// From -pi/2 to pi/2. Taylor's series to the 11th power has float32's precision there, and unlike the sine
// of any angle it needs no branch.
Value sine_of_small(Value angle) {
  if (angle.dtype() == DType::f64) return map(Op::sin, {angle});
  const Value square = angle * angle;
  Value series = square * (-1.0 / 39'916'800);
  for (const double factorial : {362'880, -5040, 120, -6}) series = (series + 1 / factorial) * square;
  return (series + 1) * angle;
}

// The Box-Muller transform, for which half a turn is as good as a whole one. In float32, one word has
// enough bits for the radius and the angle.
Value normal(const OpNode& node, const Shape& shape, DType dtype) {
  const Value words = random_words(node, shape);
  const Value others = dtype == DType::f64 ? random_words(node, shape) : words << 23;
  const Value radius = map(Op::sqrt, {map(Op::log, {fraction_of(words, dtype)}) * -2});
  const Value angle = (fraction_of(others, dtype) - 0.5) * std::numbers::pi;
  return radius * sine_of_small(angle) * node.real("scale", 1) + node.real("mean", 0);
}

using Distribution = Value (*)(const OpNode& node, const Shape& shape, DType dtype);

Value drawn(const OpNode& node, Distribution distribution, const Shape& shape, DType fallback) {
  const DType dtype = node.dtype("dtype", fallback);
  require(is_float(dtype), "it draws floats, not {}", outpace::name_of(dtype));
  return cast(distribution(node, shape, dtype), dtype);
}

template <Distribution distribution>
Value draw(const OpNode& node) {
  return drawn(node, distribution, node.required<Shape>("shape"), DType::f32);
}

template <Distribution distribution>
Value draw_like(const OpNode& node) {
  return drawn(node, distribution, node.input(0).shape(), node.input(0).dtype());
}

Value bernoulli(const OpNode& node) {
  const Value chance = widened(node.input(0));
  const Value hit = less(fraction_of(random_words(node, chance.shape()), chance.dtype()), chance);
  return cast(hit, node.dtype("dtype", node.input(0).dtype()));
}

// A sample's class is the number of running totals of the weights that lie below a random share of their
// sum. The totals are float64, or else the many small weights of a vocabulary would vanish in them.
Value multinomial(const OpNode& node) {
  require_rank(node.input(0), 2, "the input");
  const Value given = insert_axis(widened(node.input(0)), 1);
  // As in onnxruntime, a class whose logit is NaN is not chosen.
  const Value logits = select(map(Op::is_nan, {given}), scalar_like(given, -INFINITY), given);
  const int64_t classes = logits.extent(2);
  require(classes > 0, "it has no class to choose");
  const Value largest = reduce(Op::max, logits, {2});
  // The largest logit may be infinite.
  const Value weights = map(Op::exp, {zero_unless(less(logits, largest), logits - largest)});
  const Value totals = scan(Op::add, cast(weights, DType::f64), 2);
  const Value words = random_words(node, {logits.extent(0), node.integer("sample_size", 1), 1});
  const Value shares = fraction_of(words, DType::f64) * slice_axis(totals, 2, classes - 1, 1);
  const Value is_below = less(cast(totals - shares, DType::f32), 0);
  const DType counted_in = classes <= 1 << 24 ? DType::f32 : DType::i64;  // floats add up faster
  const Value chosen = reduce(Op::add, cast(is_below, counted_in), {2});
  return cast(drop_axes(chosen, {2}), node.dtype("dtype", DType::i32));
}

Bindings dropout(const OpNode& node) {
  node.ignore("ratio");  // of the opsets that have no training mode
  std::optional<uint64_t> seed;
  if (const auto* given = node.find<int64_t>("seed")) seed = *given;
  const Value x = node.input(0);
  const auto is_zero = [&](int index) {
    const std::optional<Tensor> known = node.context().fold(node.input(index));
    return known && known->size() == 1 && known->real_at(0) == 0;
  };
  if (!node.has_input(2) || is_zero(2) || (node.has_input(1) && is_zero(1)))
    return {x, filled(node.builder(), node.opset() < 10 ? x.dtype() : DType::boolean, x.shape(), 1)};

  const Value wide = widened(x);
  const Value given = node.has_input(1) ? cast(node.input(1), wide.dtype()) : scalar_like(wide, 0.5);
  const Value ratio = zero_unless(reshape(node.input(2), {}), reshape(given, {}));
  const Value kept = less(ratio, fraction_of(random_words(node, x.shape(), seed), wide.dtype()));
  return {cast(zero_unless(kept, wide / (1.0 - ratio)), x.dtype()), kept};
}

}  // namespace

OpTable random_ops() {
  return {
      {"Bernoulli", bernoulli},
      {"Dropout", dropout},
      {"Multinomial", multinomial},
      {"RandomNormal", draw<normal>},
      {"RandomNormalLike", draw_like<normal>},
      {"RandomUniform", draw<uniform>},
      {"RandomUniformLike", draw_like<uniform>},
  };
}

}  // namespace outpace::onnx
