#include <cmath>

#include "base/model_limits.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/narrow.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

Bindings constant(const OpNode& node) {
  Builder& builder = node.builder();
  if (const auto* tensor = node.find<StoredTensor>("value")) return {constant_of(builder, *tensor)};
  if (const auto* real = node.find<float>("value_float")) return {builder.scalar(DType::f32, *real)};
  if (const auto* integer = node.find<int64_t>("value_int"))
    return {builder.constant(Tensor::of_integers({}, {*integer}))};
  if (const auto* integers = node.find<Shape>("value_ints")) return {integer_vector(builder, *integers)};
  if (const auto* reals = node.find<std::vector<float>>("value_floats"))
    return {float_vector(builder, *reals)};
  require(node.first_unread_attribute().has_value(), "it has no value");
  refuse("only numeric constants are supported");
}

Bindings constant_of_shape(const OpNode& node) {
  const auto* value = node.find<StoredTensor>("value");
  const Binding element =
      value != nullptr ? constant_of(node.builder(), *value) : node.builder().scalar(DType::f32, 0);
  return {typed_like(element, broadcast(reshape(numbers_of(element), {}), node.known_integers(0)))};
}

Value eye_like(const OpNode& node) {
  const Value x = node.input(0);
  require_rank(x, 2, "the input");
  const Value diagonal = iota(node.builder(), x.extent(1), 1, 2) - iota(node.builder(), x.extent(0), 0, 2);
  return cast(equal(diagonal, static_cast<double>(node.integer("k", 0))), node.dtype("dtype", x.dtype()));
}

// `Number` holds the difference of any two inputs.
template <typename Number>
int64_t range_length(Number start, Number limit, Number step) {
  require(step != 0, "the step is zero");
  const Number whole_steps = (limit - start) / step;
  require_within_limit(whole_steps < static_cast<Number>(kMostElements),
                       "the range has too many elements: a tensor may have at most 2^48");
  if (whole_steps < 0) return 0;
  const auto count = static_cast<int64_t>(whole_steps);
  const Number rest = limit - start - static_cast<Number>(count) * step;
  return count + ((step > 0 ? rest > 0 : rest < 0) ? 1 : 0);
}

Value range(const OpNode& node) {
  const DType dtype = node.input(0).dtype();
  const int64_t count =
      is_float(dtype)
          ? range_length(node.known_real(0), node.known_real(1), node.known_real(2))
          : range_length<__int128>(node.known_integer(0), node.known_integer(1), node.known_integer(2));
  const DType stash = node.dtype("stash_type", DType::f32);
  const DType working = is_float(dtype) && size_of(dtype) < 4 ? stash : dtype;
  const auto operand = [&](int index) { return cast(reshape(node.input(index), {}), working); };
  return cast(iota(node.builder(), count, 0, 1, working) * operand(2) + operand(0), dtype);
}

}  // namespace

OpTable generator_ops() {
  return {
      {"Constant", constant},
      {"ConstantOfShape", constant_of_shape},
      {"EyeLike", eye_like},
      {"Range", range},
  };
}

}  // namespace outpace::onnx
