#include <bit>
#include <cmath>
#include <numbers>

#include "onnx/ops/bits.h"
#include "onnx/ops/control_context.h"
#include "onnx/ops/helpers.h"
#include "onnx/ops/positions.h"
#include "onnx/ops/table.h"

// A random number is a hash of the node's seed, of how many draws came before, of the model's inputs and of
// the element's position. A run thus needs no state and repeats on any device, and yet a sampler that is
// called step by step does not meet the same noise twice.
namespace outpace::onnx {
namespace {

constexpr uint64_t kGoldenRatio = 0x9E37'79B9'7F4A'7C15;
constexpr int64_t kMostHashedElements = 4096;  // of one input

// The output function of SplitMix64.
Value scrambled(Value x) {
  x = (x ^ (x >> 30)) * bits_like(x, 0xBF58'476D'1CE4'E5B9);
  x = (x ^ (x >> 27)) * bits_like(x, 0x94D0'49BB'1331'11EB);
  return x ^ (x >> 31);
}

Value random_words(Value key, const Shape& shape) {
  const Value positions = cast(flat_positions(*key.builder, shape), DType::u64);
  return scrambled(key + (positions + 1) * bits_like(key, kGoldenRatio));
}

// Of a large input, evenly spaced elements that end with the last.
Value with_input(Value key, Value input) {
  const int64_t size = element_count(input.shape());
  if (size == 0) return key;
  const int64_t step = ceil_div(size, kMostHashedElements);
  const Shape shape = {ceil_div(size, step)};
  Value elements = slice(reshape(input, {size}), {(size - 1) % step}, {step}, shape);
  if (is_float(input.dtype())) elements = cast(cast(elements, DType::f64) * 0x1p40, DType::i64);
  const Value terms = scrambled(cast(elements, DType::u64) ^ random_words(key, shape));
  return reshape(reduce(Op::add, terms, {0}), {});
}

Value random_words(const OpNode& node, const Shape& shape, uint64_t seed) {
  Builder& builder = node.builder();
  const Value zero = builder.scalar(DType::u64, 0);
  Value key = zero;
  ControlContext& context = ControlContext::of(node);
  for (int index = 0; index < context.model_inputs(); ++index) {
    const Value input = {&builder, builder.graph().inputs[index].node};
    key = key + with_input(scrambled(bits_like(zero, index + 1)), input);
  }
  key = scrambled(key + bits_like(key, seed));
  const Value draw =
      context.per_iteration(Tensor::of_integers({}, {context.count_draw()}).converted(DType::u64));
  return random_words(scrambled(key + draw), shape);
}

Value random_words(const OpNode& node, const Shape& shape) {
  return random_words(node, shape, std::bit_cast<uint64_t>(node.real("seed", 0)));
}

// Strictly between zero and one, from the words' top bits, in float32 unless `dtype` is float64.
Value fraction_of(Value words, DType dtype = DType::f32) {
  const bool is_double = dtype == DType::f64;
  const int bits = is_double ? 52 : 23;
  const Value whole = cast(words >> (64 - bits), is_double ? DType::i64 : DType::i32);
  return (cast(whole, is_double ? DType::f64 : DType::f32) + 0.5) * std::ldexp(1, -bits);
}

Value uniform(const OpNode& node, const Shape& shape, DType dtype) {
  const double low = node.real("low", 0);
  return fraction_of(random_words(node, shape), dtype) * (node.real("high", 1) - low) + low;
}

// The Box-Muller transform.
Value normal(const OpNode& node, const Shape& shape, DType dtype) {
  const Value words = random_words(node, shape);
  const Value radius = map(Op::sqrt, {map(Op::log, {fraction_of(words, dtype)}) * -2});
  const Value angle = fraction_of(scrambled(words), dtype) * (2 * std::numbers::pi);
  return radius * map(Op::cos, {angle}) * node.real("scale", 1) + node.real("mean", 0);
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

// The class whose log-probability is the largest once Gumbel noise is added.
Value multinomial(const OpNode& node) {
  require_rank(node.input(0), 2, "the input");
  const Value logits = insert_axis(widened(node.input(0)), 1);
  const Shape shape = {logits.extent(0), node.integer("sample_size", 1), logits.extent(2)};
  const Value fraction = fraction_of(random_words(node, shape), logits.dtype());
  const Value scores = logits - map(Op::log, {-map(Op::log, {fraction})});
  return cast(drop_axes(first_extreme(Op::max, scores, 2), {2}), node.dtype("dtype", DType::i32));
}

Bindings dropout(const OpNode& node) {
  node.ignore("ratio");  // of the opsets that have no training mode
  const auto seed = static_cast<uint64_t>(node.integer("seed", 0));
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
