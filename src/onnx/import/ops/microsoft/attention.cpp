#include <algorithm>
#include <cmath>

#include "onnx/import/ops/heads.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/microsoft/grouped_attention.h"
#include "onnx/import/ops/quantization.h"
#include "onnx/import/ops/slicing.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

void refuse_flags(const OpNode& node, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (node.integer(name, 0) > 0) refuse("{} is not implemented", name);
  }
}

void refuse_inputs(const OpNode& node, std::initializer_list<int> indices, std::string_view what) {
  for (const int index : indices) {
    if (node.has_input(index)) refuse("{} is not implemented", what);
  }
}

double scale_of(const OpNode& node, Value query) {
  return node.real("scale", 0) != 0 ? node.real("scale", 0) : default_scale(query);
}

// From a flag for each key or score, or from each sequence's end, perhaps followed by each one's start or by
// running totals. A mask of rank 4 is a square for the longest sequence.
Value unpadded_keys(Value mask, Value query, Value column) {
  const int64_t batch = query.extent(0), queries = query.extent(kTimeAxis), keys = column.extent(kKeyAxis);
  if (mask.rank() == 2) return less(0, insert_axis(insert_axis(mask, 1), 1));
  if (mask.rank() == 3) return less(0, insert_axis(mask, 1));
  if (mask.rank() == 4)
    return less(0, slice_axis(slice_axis(mask, kTimeAxis, keys - queries, queries), kKeyAxis, 0, keys));
  const int64_t length = mask.rank() == 1 ? mask.extent(0) : -1;
  require(length == batch || length == 2 * batch || length == 3 * batch + 2, "a mask cannot be of shape {}",
          outpace::to_string(mask.shape()));
  const auto bound = [&](int64_t first) {
    return along_axis(cast(slice_axis(mask, 0, first, batch), column.dtype()), 0, 4);
  };
  const Value before_end = less(column, bound(0));
  return length == 2 * batch ? before_end & less_equal(bound(batch), column) : before_end;
}

// Attention and MultiHeadAttention have their bias at the same place, but not their mask, which they define
// as a number that is added.
Scoring padded_scoring(const OpNode& node, Value query, int64_t keys, int mask_index) {
  const int64_t queries = query.extent(kTimeAxis);
  const Value column = iota(node.builder(), keys, kKeyAxis, 4);
  const Value penalty = scalar_like(query, node.real("mask_filter_value", -10'000));
  Scoring scoring = {.scale = scale_of(node, query), .bias = node.optional_input(5)};
  if (node.has_input(mask_index)) {
    const Value mask =
        select(unpadded_keys(node.input(mask_index), query, column), scalar_like(query, 0), penalty);
    scoring.bias = scoring.bias ? *scoring.bias + mask : mask;
  }
  if (node.flag("unidirectional") && queries > 1)
    scoring.show_only(less_equal(
        column, iota(node.builder(), queries, kTimeAxis, 4) + static_cast<double>(keys - queries)));
  return scoring;
}

// As GPT-NeoX turns the first `width` elements of each head, for positions from `start` on.
Value rotated_from(Value x, int64_t start, int64_t width) {
  constexpr double kBase = 10'000;
  const Value exponents = iota(*x.builder, width / 2, 2, 3, DType::f64) * (-2 / static_cast<double>(width));
  const Value positions =
      iota(*x.builder, x.extent(kTimeAxis), 1, 3, DType::f64) + static_cast<double>(start);
  const Value angles = positions * map(Op::pow, {scalar_like(exponents, kBase), exponents});
  return rotated(x, cast(map(Op::cos, {angles}), x.dtype()), cast(map(Op::sin, {angles}), x.dtype()), false);
}

// Attention, given the product of its input and its weights.
Bindings attention_of_projections(const OpNode& node, Value packed) {
  refuse_flags(node, {"past_present_share_buffer"});
  require_rank(packed, 3, "the input");
  if (node.has_input(2)) packed = packed + node.input(2);
  const Shape widths = node.integers("qkv_hidden_sizes", Shape(3, packed.extent(2) / 3));
  require(widths.size() == 3, "qkv_hidden_sizes needs three elements");
  std::vector<Value> parts = split_into(packed, 2, widths);
  for (Value& part : parts) part = split_heads(part, node.required<int64_t>("num_heads"));
  const int64_t rotary_width = node.integer("rotary_embedding_dim", 0);
  for (int index = 0; index < 2 && node.flag("do_rotary"); ++index) {
    parts[index] = rotated_from(parts[index], node.has_input(4) ? node.input(4).extent(3) : 0,
                                rotary_width > 0 ? rotary_width : parts[index].extent(3));
  }
  for (int index = 1; index < 3 && node.has_input(4); ++index)
    parts[index] = concat({element_at(node.input(4), 0, index - 1), parts[index]}, kTimeAxis);
  const Scoring scoring = padded_scoring(node, parts[0], parts[1].extent(kTimeAxis), 3);
  const Value y = merge_heads(attended(parts[0], parts[1], parts[2], scoring));
  if (parts[1].shape() != parts[2].shape()) return {y};
  return {y, stack({parts[1], parts[2]}, 0)};
}

Bindings projected_attention(const OpNode& node) {
  return attention_of_projections(node, matmul(node.input(0), node.input(1)));
}

Bindings quantized_attention(const OpNode& node) {
  const Value sums = integer_matmul(node.context(), {node.input(0), node.optional_input(6)},
                                    {node.input(1), node.optional_input(7)});
  const Value scale = widened(node.input(3)) * widened(node.input(4));
  const OpNode plain =
      node.with_inputs({Absent{}, Absent{}, node.binding(2), node.binding(5), node.binding(8)});
  return attention_of_projections(plain, cast(cast(sums, DType::f32) * scale, node.input(3).dtype()));
}

// The query, key and value of MultiHeadAttention. Its last input of rank 5 packs those that are missing, as
// [batch, time, head, part, size].
std::vector<Value> unpacked_parts(const OpNode& node) {
  std::vector<Value> parts;
  for (int index = 0; parts.size() < 3; ++index) {
    const Value x = node.input(index);
    if (x.rank() != 5) parts.push_back(x);
    for (int part = 0; x.rank() == 5 && part < 3 - index; ++part)
      parts.push_back(reshape(element_at(x, 3, part), {x.extent(0), x.extent(1), x.extent(2) * x.extent(4)}));
  }
  require_rank(parts[0], 3, "the query");
  return parts;
}

Bindings multi_head_attention(const OpNode& node) {
  refuse_inputs(node, {8, 9}, "a buffer that past and present share");
  std::vector<Value> parts = unpacked_parts(node);
  const int64_t width = parts[0].extent(2);
  for (int index = 0; index < 3; ++index) {
    Value& x = parts[index];
    // Keys and values that come split have their bias already.
    if (node.has_input(3) && x.rank() == 3) x = x + slice_axis(node.input(3), 0, index * width, x.extent(2));
    x = split_heads(x, node.required<int64_t>("num_heads"));
  }
  const Value query = parts[0];
  if (node.flag("unidirectional") && query.extent(kTimeAxis) > 1 &&
      parts[1].extent(kTimeAxis) != query.extent(kTimeAxis))
    refuse("unidirectional attention needs as many new keys as queries");
  const auto present = [&](int index) {
    return node.has_input(5 + index) ? concat({node.input(5 + index), parts[index]}, kTimeAxis)
                                     : parts[index];
  };
  const Value key = present(1), value = present(2);
  const Scoring scoring = padded_scoring(node, query, key.extent(kTimeAxis), 4);
  return {merge_heads(attended(query, key, value, scoring)), key, value, scoring.logits(query, key)};
}

// `positions` are [batch, time].
Value rotated_at(Value x, Value positions, Value cosines, Value sines, bool interleaved) {
  return rotated(x, take(cosines, positions, 0), take(sines, positions, 0), interleaved);
}

Value microsoft_rotary_embedding(const OpNode& node) {
  refuse_flags(node, {"is_packed_batching"});
  if (node.real("scale", 1) != 1) refuse("a scale is not implemented");
  const int64_t table_width = 2 * node.input(2).extent(1);
  require(table_width > 0, "the tables are empty");
  const int64_t heads = node.integer("num_heads", 0);
  const Value x = split_heads(node.input(0), heads > 0 ? heads : node.input(0).extent(-1) / table_width);
  const int64_t given = node.integer("rotary_embedding_dim", 0);
  const auto table = [&](int index) {
    return slice_axis(node.input(index), 1, 0, (given > 0 ? given : x.extent(3)) / 2);
  };
  Value positions = node.input(1);
  if (positions.rank() < 2) positions = positions + iota(node.builder(), x.extent(kTimeAxis), 1, 2);
  checked_range(node, positions, 0, node.input(2).extent(0) - 1, "position");
  const Value y = rotated_at(x, positions, table(2), table(3), node.flag("interleaved"));
  return node.input(0).rank() == 3 ? merge_heads(y) : y;
}

// The query, key and value of GroupQueryAttention, which may come as one tensor.
std::vector<Value> grouped_heads(const OpNode& node) {
  const int64_t shared = node.required<int64_t>("kv_num_heads");
  const Shape counts = {node.required<int64_t>("num_heads"), shared, shared};
  if (!node.has_input(1)) return split_into(split_heads(node.input(0), counts[0] + 2 * shared), 1, counts);
  return {split_heads(node.input(0), counts[0]), split_heads(node.input(1), shared),
          split_heads(node.input(2), shared)};
}

// A cache of `length` places, in which `fresh` follows the first `used` of `past`. The rest is zero.
Value appended(const std::optional<Value>& past, Value fresh, Value used, int64_t length) {
  Shape shape = fresh.shape();
  shape[kTimeAxis] = length;
  const Value source = iota(*fresh.builder, length, kTimeAxis, 4) - used;
  const Value written = zero_unless(less(source, static_cast<double>(fresh.extent(kTimeAxis))),
                                    gather(fresh, {maximum(source, 0)}, {0, 1, Gather::kIndexed, 3}, shape));
  if (!past) return written;
  return select(less(source, 0), pad_axis(*past, kTimeAxis, 0, length - past->extent(kTimeAxis)), written);
}

// `row` is the position of each query, and `lengths` the number of keys in each sequence.
Scoring grouped_scoring(const OpNode& node, Value query, Value row, Value lengths, int64_t keys) {
  Scoring scoring = {scale_of(node, query), node.real("softcap", 0)};
  if (node.has_input(10))
    scoring.bias = pad_axis(node.input(10), kKeyAxis, 0, keys - node.input(10).extent(kKeyAxis));
  const Value column = iota(node.builder(), keys, kKeyAxis, 4);
  scoring.show_only(less(column, along_axis(lengths, 0, 4)));
  if (node.flag("causal", true)) scoring.show_only(less_equal(column, row));
  // A query in the padding of a prompt keeps the window of the last real one, so that it sees a key.
  const Value last = map(Op::min, {row, along_axis(lengths, 0, 4) - 1});
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0)
    scoring.show_only(less(last - column, static_cast<double>(window)));
  return scoring;
}

// A sink is one more score for each head, which has no value. Smoothing is a sink of zero.
Value weights_beside_sinks(const OpNode& node, Value logits) {
  const bool smooths = node.integer("smooth_softmax", 0) > 0;
  if (!smooths && !node.has_input(11)) return softmax(logits, kKeyAxis);
  const Value sink = node.has_input(11) ? along_axis(node.input(11), 1, 4) : scalar_like(logits, 0);
  const Value all =
      concat({logits, broadcast(sink, joined({extents_between(logits, 0, kKeyAxis), {1}}))}, kKeyAxis);
  return slice_axis(softmax(all, kKeyAxis), kKeyAxis, 0, logits.extent(kKeyAxis));
}

// The query (0) or the key (1), normalized and rotated as the node says.
Value positioned(const OpNode& node, Value x, int which, Value row, bool is_prompt) {
  const double epsilon = node.real("qk_norm_epsilon", 1e-6F);
  if (node.has_input(14 + which)) x = norm(x, {{3}, epsilon, false}) * node.input(14 + which);
  const bool interleaved = node.flag("rotary_interleaved");
  if (!node.flag("do_rotary")) return x;
  Value positions = drop_axes(row, {1, 3});
  if (node.has_input(9))
    positions = is_prompt ? positions + slice_axis(along_axis(node.input(9), 0, 1), 0, 0, 1) : node.input(9);
  checked_indices(node, positions, node.input(7).extent(0), "position");
  return rotated_at(x, positions, node.input(7), node.input(8), interleaved);
}

// The cache only grows, which it can do in place.
Bindings attended_after_full_past(const OpNode& node, std::vector<Value> parts, Value row,
                                  Value past_length) {
  for (int index = 1; index < 3; ++index)
    parts[index] = append(node.input(2 + index), parts[index], past_length, kTimeAxis);
  const Value query = parts[0], column = iota(node.builder(), parts[1].extent(kTimeAxis), kKeyAxis, 4);
  Scoring scoring = {scale_of(node, query)};
  if (node.flag("causal", true) && query.extent(kTimeAxis) > 1) scoring.show_only(less_equal(column, row));
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0)
    scoring.show_only(less(row - column, static_cast<double>(window)));
  node.ignore("qk_output");
  const Value y = attended(query, repeat_heads(parts[1], query.extent(1)),
                           repeat_heads(parts[2], query.extent(1)), scoring);
  return {merge_heads(y), parts[1], parts[2]};
}

Bindings group_query_attention(const OpNode& node) {
  const int64_t total = node.known_integer(6);
  const int64_t cache = std::max(total, node.has_input(3) ? node.input(3).extent(kTimeAxis) : 0);
  return grouped_attention(node, {total, cache, grouped_heads(node)[0].extent(kTimeAxis) == total});
}

// T5's bias by the distance from query to key: the nearer buckets hold one distance each, and the others grow
// geometrically. The table is declared [bucket, head], but stored head by head.
Value relative_position_bias(const OpNode& node) {
  const Value table = node.input(0);
  require_rank(table, 2, "the table");
  const bool both_ways = node.flag("is_bidirectional");
  const int64_t buckets = table.extent(0) / (both_ways ? 2 : 1), exact = buckets / 2;
  const int64_t farthest = node.required<int64_t>("max_distance");
  require(exact > 0 && farthest > exact, "the table or max_distance is too small");
  const Value ahead =
      iota(node.builder(), node.known_integer(2), 1, 2) - iota(node.builder(), node.known_integer(1), 0, 2);
  const Value distance = both_ways ? map(Op::abs, {ahead}) : maximum(-ahead, 0);
  const auto near = static_cast<double>(exact);
  const Value share =
      map(Op::log, {cast(distance, DType::f32) / near}) / std::log(static_cast<double>(farthest) / near);
  const Value far = cast(share * static_cast<double>(buckets - exact), DType::i64) + near;
  Value bucket = select(less(distance, near), distance, minimum(far, static_cast<double>(buckets - 1)));
  if (both_ways) bucket = bucket + cast(less(0, ahead), DType::i64) * static_cast<double>(buckets);
  return take(reshape(table, {1, table.extent(1), table.extent(0)}), bucket, 2);
}

}  // namespace

Bindings grouped_attention(const OpNode& node, const GroupedLengths& sizes) {
  refuse_flags(node, {"sliding_window_cache"});
  refuse_inputs(node, {12, 13}, "a quantized cache");
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) node.choice(name, {"NONE"});
  node.ignore("kv_cache_bit_width");
  std::vector<Value> parts = grouped_heads(node);
  const auto& [total, length, is_prompt, live_queries, live_cache, full_past] = sizes;
  const int64_t queries = parts[0].extent(kTimeAxis);
  const Value lengths =
      cast(checked_range(node, node.input(5), 0, length - 1, "entry of seqlens_k"), DType::i64) + 1;
  const Value count =
      live_queries ? cast(*live_queries, DType::i64) : scalar_like(lengths, static_cast<double>(queries));
  // A prompt starts the cache, even where it is padded.
  Value used = is_prompt ? scalar_like(lengths, 0) : along_axis(lengths, 0, 4) - count;
  if (full_past) used = broadcast(cast(*full_past, DType::i64), used.shape());
  const Value row = used + map(Op::min, {iota(node.builder(), queries, kTimeAxis, 4), count - 1});

  for (int index = 0; index < 2; ++index)
    parts[index] = positioned(node, parts[index], index, row, is_prompt);
  if (full_past) return attended_after_full_past(node, parts, row, *full_past);
  for (int index = 1; index < 3; ++index) {
    if (live_queries)
      parts[index] = zero_unless(along_axis(prefix(*live_queries, queries), kTimeAxis, 4), parts[index]);
    parts[index] = appended(node.optional_input(2 + index), parts[index], used, length);
  }

  const Value query = parts[0], key = repeat_heads(parts[1], query.extent(1));
  const Value value = repeat_heads(is_prompt ? up_to_lengths(parts[2], lengths) : parts[2], query.extent(1));
  const Scoring scoring = grouped_scoring(node, query, row, lengths, length);
  Value logits = scoring.logits(query, key);
  if (live_cache) logits = select(prefix(*live_cache, length), logits, scalar_like(logits, -kInfinity));
  const Value weights = weights_beside_sinks(node, logits);
  const Value exposed = node.integer("qk_output", 0) == 2 ? weights : scoring.logits(query, key);
  return {merge_heads(matmul(weights, value)), parts[1], parts[2], slice_axis(exposed, kKeyAxis, 0, total)};
}

OpTable microsoft_attention_ops() {
  return {
      {"Attention", projected_attention},
      {"GroupQueryAttention", group_query_attention},
      {"MultiHeadAttention", multi_head_attention},
      {"QAttention", quantized_attention},
      {"RelativePositionBias", relative_position_bias},
      {"RotaryEmbedding", microsoft_rotary_embedding},
  };
}

}  // namespace outpace::onnx
