#include <algorithm>

#include "onnx/import/ops/heads.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

// Hides the keys that their positions keep from a query.
void limit_by_position(const OpNode& node, int64_t queries, int64_t keys, Scoring& scoring) {
  const Value key = iota(node.builder(), keys, kKeyAxis, 4);
  Value query = iota(node.builder(), queries, kTimeAxis, 4);
  if (node.has_input(6)) {
    const Value lengths = along_axis(node.input(6), 0, 4);
    scoring.show_only(less(key, lengths));
    query = query + (lengths - static_cast<double>(queries));
  } else if (node.has_input(4)) {
    query = query + static_cast<double>(node.input(4).extent(kTimeAxis));
  }
  const auto left = static_cast<double>(node.integer("left_window_size", -1));
  const auto right = static_cast<double>(node.integer("right_window_size", -1));
  if (node.flag("is_causal")) scoring.show_only(less_equal(key, query));
  if (left >= 0) scoring.show_only(~less(left, query - key));
  if (right >= 0) scoring.show_only(~less(right, key - query));
}

Scoring read_scoring(const OpNode& node, Value query, int64_t keys) {
  Scoring scoring = {node.find<float>("scale") != nullptr ? node.real("scale", 0) : default_scale(query),
                     node.real("softcap", 0)};
  limit_by_position(node, query.extent(kTimeAxis), keys, scoring);
  if (!node.has_input(3)) return scoring;
  Value mask = node.input(3);
  const bool is_boolean = mask.dtype() == DType::boolean;
  // From opset 24 a short mask hides the keys beyond it.
  const bool broadcasts = mask.rank() == 0 || (node.opset() < 24 && mask.extent(-1) == 1);
  if (!broadcasts && mask.extent(-1) < keys) {
    scoring.show_only(less(iota(node.builder(), keys, kKeyAxis, 4), static_cast<double>(mask.extent(-1))));
    mask = pad_axis(mask, mask.rank() - 1, 0, keys - mask.extent(-1));
  }
  if (is_boolean) {
    scoring.show_only(mask);
  } else {
    scoring.bias = cast(mask, query.dtype());
  }
  return scoring;
}

// `x` has a row for each query. Those of the queries that see no key become zeros.
Value without_blind_rows(const OpNode& node, const Scoring& scoring, Value x) {
  Scoring open = scoring;
  if (scoring.bias) open.show_only(~equal(*scoring.bias, -kInfinity));
  if (!open.visible) return x;
  const int rank = open.visible->rank();
  const Value sees_any = reduce(Op::max, *open.visible, axes_between(std::max(rank - 1, 0), rank));
  // A causal mask alone shows each query the first key.
  const bool is_causal_alone =
      !node.has_input(3) && !node.has_input(6) && node.integer("left_window_size", -1) < 0;
  return is_causal_alone ? x : zero_unless(sees_any, x);
}

Bindings scaled_dot_product_attention(const OpNode& node) {
  require(node.has_input(4) == node.has_input(5), "past_key and past_value must be given together");
  const Value query = split_heads(node.input(0), node.integer("q_num_heads", 0));
  const auto present = [&](int index) {
    const Value fresh = split_heads(node.input(index), node.integer("kv_num_heads", 0));
    return node.has_input(index + 3) ? concat({node.input(index + 3), fresh}, kTimeAxis) : fresh;
  };
  const Value key = repeat_heads(present(1), query.extent(1));
  const Value live = node.has_input(6) ? up_to_lengths(present(2), node.input(6)) : present(2);
  const Value value = repeat_heads(cast(live, query.dtype()), query.extent(1));
  const Scoring scoring = read_scoring(node, query, key.extent(kTimeAxis));
  const bool in_doubles = node.dtype("softmax_precision", DType::f32) == DType::f64;

  // The steps that the last output can expose. Those that nothing reads are dropped from the graph.
  const Value logits = scoring.logits(widened(query), widened(key));
  const Value weights =
      without_blind_rows(node, scoring, softmax(in_doubles ? cast(logits, DType::f64) : logits, kKeyAxis));
  const std::vector<Value> steps = {Scoring{scoring.scale}.capped(widened(query), widened(key)),
                                    scoring.capped(widened(query), widened(key)), logits, weights};
  const int64_t exposed = node.integer("qk_matmul_output_mode", 0);
  require(exposed >= 0 && exposed < steps.size(), "qk_matmul_output_mode is out of range");

  Value y = matmul(cast(weights, value.dtype()), value);
  if (scoring.cap <= 0 && !in_doubles) {
    y = scoring.visible ? without_blind_rows(node, scoring, attended(query, key, value, scoring))
                        : attention(query, key, value, scoring.bias,
                                    {scoring.scale, scoring.bias ? Attention::Zeroed::masked_rows
                                                                 : Attention::Zeroed::nothing});
  }
  return {node.input(0).rank() == 3 ? merge_heads(y) : y, present(1), present(2),
          cast(steps[exposed], query.dtype())};
}

Value rotary_embedding(const OpNode& node) {
  const Value x = split_heads(node.input(0), node.integer("num_heads", 0));
  const int64_t given = node.integer("rotary_embedding_dim", 0);
  const auto table = [&](int index) {
    const Value angles = node.has_input(3) ? checked_rows(node, node.input(index), node.input(3), "position")
                                           : node.input(index);
    return slice_axis(angles, angles.rank() - 1, 0, (given == 0 ? x.extent(3) : given) / 2);
  };
  const Value y = rotated(x, table(1), table(2), node.flag("interleaved"));
  return node.input(0).rank() == 3 ? merge_heads(y) : y;
}

Bindings linear_attention(const OpNode& node) {
  node.ignore("chunk_size");  // a tuning hint
  // The state has the heads of the values. Queries and keys may have fewer, and queries also more.
  const int64_t key_heads = node.required<int64_t>("kv_num_heads");
  const int64_t heads = node.integer("v_num_heads", 0) == 0 ? key_heads : node.integer("v_num_heads", 0);
  const Value value = split_heads(widened(node.input(2)), heads);
  const Value key = repeat_heads(split_heads(widened(node.input(1)), key_heads), heads);
  const Value given = split_heads(widened(node.input(0)), node.required<int64_t>("q_num_heads"));
  const Value query = repeat_heads(given, std::max(given.extent(1), heads));
  const std::string_view rule = node.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const double scale = node.real("scale", 0) != 0 ? node.real("scale", 0) : default_scale(query);
  const DType state_type = node.input(node.has_input(3) ? 3 : 0).dtype();
  Value state = broadcast(node.has_input(3) ? widened(node.input(3)) : scalar_like(key, 0),
                          {key.extent(0), heads, key.extent(3), value.extent(3)});

  require_unrollable(node, query.extent(kTimeAxis));
  std::vector<Value> outputs, states = {slice_axis(insert_axis(state, 1), 1, 0, 0)};
  for (int64_t time = 0; time < query.extent(kTimeAxis); ++time) {
    const auto now = [&](Value x) { return slice_axis(x, kTimeAxis, time, 1); };
    if (rule.starts_with("gated"))
      state = state * transposed(map(Op::exp, {now(split_heads(widened(node.input(4)), heads))}));
    Value written = now(value);
    if (rule.ends_with("delta")) {
      const Value rate = split_heads(widened(node.input(5)), node.input(5).extent(-1));
      written = now(rate) * (written - matmul(now(key), state));
    }
    state = state + transposed(now(key)) * written;
    outputs.push_back(matmul(now(query), repeat_heads(state, query.extent(1))));
    states.push_back(insert_axis(state, 1));
  }
  const Value y = outputs.empty() ? repeat_heads(value, query.extent(1)) : concat(outputs, kTimeAxis);
  return {cast(merge_heads(y * scale), node.input(0).dtype()), cast(state, state_type),
          cast(concat(states, 1), state_type)};
}

Value modified(const OpNode& node, std::string_view attribute, Value x) {
  const auto* graph = node.find<Subgraph>(attribute);
  if (graph == nullptr) return x;
  const Bindings results = node.context().run(**graph, {x});
  require(results.size() == 1 && tensor_of(results[0]).shape() == x.shape(),
          "{} must give one tensor of the shape that it takes", attribute);
  return tensor_of(results[0]);
}

Value flex_attention(const OpNode& node) {
  for (const Value input : node.inputs()) require_rank(input, 4, "each input");
  const Value query = widened(node.input(0));
  const Value key = repeat_heads(widened(node.input(1)), query.extent(1));
  const double scale = node.find<float>("scale") != nullptr ? node.real("scale", 0) : default_scale(query);
  const Value scores =
      cast(matmul(query, transposed(key)) * scale, node.dtype("softmax_precision", query.dtype()));
  const Value weights = modified(node, "prob_mod", softmax(modified(node, "score_mod", scores), kKeyAxis));
  const Value value = repeat_heads(cast(node.input(2), weights.dtype()), query.extent(1));
  return cast(matmul(weights, value), node.input(2).dtype());
}

}  // namespace

OpTable preview_ops() { return {{"FlexAttention", flex_attention}}; }

OpTable attention_ops() {
  return {
      {"Attention", scaled_dot_product_attention},
      {"LinearAttention", linear_attention},
      {"RotaryEmbedding", rotary_embedding},
  };
}

}  // namespace outpace::onnx
