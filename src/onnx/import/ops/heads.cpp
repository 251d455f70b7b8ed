#include "onnx/import/ops/heads.h"

#include <cmath>

#include "onnx/import/ops/helpers.h"

namespace outpace::onnx {

Value split_heads(Value x, int64_t heads) {
  if (x.rank() == 4) return x;
  require_rank(x, 3, "an input");
  require(heads > 0 && x.extent(2) % heads == 0, "{} heads do not divide a width of {}", heads, x.extent(2));
  return permute(reshape(x, {x.extent(0), x.extent(1), heads, x.extent(2) / heads}), {0, 2, 1, 3});
}

Value merge_heads(Value x) {
  return reshape(permute(x, {0, 2, 1, 3}), {x.extent(0), x.extent(2), x.extent(1) * x.extent(3)});
}

Value repeat_heads(Value x, int64_t heads) {
  const Shape in = x.shape();
  if (in[1] == heads) return x;
  require(in[1] > 0 && heads % in[1] == 0, "{} query heads cannot share {} key heads", heads, in[1]);
  return reshape(broadcast(insert_axis(x, 2), {in[0], in[1], heads / in[1], in[2], in[3]}),
                 {in[0], heads, in[2], in[3]});
}

double default_scale(Value query) { return 1 / std::sqrt(static_cast<double>(query.extent(3))); }

void Scoring::show_only(Value condition) { visible = visible ? *visible & condition : condition; }

Value Scoring::capped(Value query, Value key) const {
  const Value scores = matmul(query, transposed(key)) * scale;
  return cap > 0 ? map(Op::tanh, {scores / cap}) * cap : scores;
}

Value Scoring::logits(Value query, Value key) const {
  Value scores = capped(query, key);
  if (bias) scores = scores + broadcast(cast(*bias, scores.dtype()), scores.shape());
  if (!visible) return scores;
  return select(broadcast(*visible, scores.shape()), scores, scalar_like(scores, -kInfinity));
}

Value attended(Value query, Value key, Value value, const Scoring& scoring) {
  if (scoring.cap > 0) return matmul(softmax(scoring.logits(query, key), kKeyAxis), value);
  if (!scoring.visible) return attention(query, key, value, scoring.bias, {scoring.scale});
  // The node adds its bias after it has masked the scores.
  const auto bias = scoring.bias
                        ? std::optional(zero_unless(*scoring.visible, cast(*scoring.bias, query.dtype())))
                        : std::nullopt;
  return attention(query, key, value, bias, {.scale = scoring.scale, .fill = -kInfinity}, scoring.visible);
}

Value up_to_lengths(Value value, Value lengths) {
  const Value time = iota(*value.builder, value.extent(kTimeAxis), kTimeAxis, 4, lengths.dtype());
  return zero_unless(less(time, along_axis(lengths, 0, 4)), value);
}

Value rotated(Value x, Value cosines, Value sines, bool interleaved) {
  const int64_t count = cosines.extent(-1);
  cosines = insert_axis(cosines, 1);
  sines = insert_axis(sines, 1);
  // The two members of each pair get an axis of their own.
  const int pair_axis = interleaved ? 4 : 3;
  const Value front = slice_axis(x, 3, 0, 2 * count);
  const Value pairs =
      reshape(front, joined({extents_between(x, 0, 3), interleaved ? Shape{count, 2} : Shape{2, count}}));
  const Value first = element_at(pairs, pair_axis, 0);
  const Value second = element_at(pairs, pair_axis, 1);
  const Value turned = stack({first * cosines - second * sines, first * sines + second * cosines}, pair_axis);
  const Value y = reshape(turned, front.shape());
  return 2 * count == x.extent(3) ? y : concat({y, slice_axis(x, 3, 2 * count, x.extent(3) - 2 * count)}, 3);
}

}  // namespace outpace::onnx
