#include <algorithm>

#include "onnx/ops/heads.h"
#include "onnx/ops/helpers.h"
#include "onnx/ops/index_checks.h"
#include "onnx/ops/slicing.h"
#include "onnx/ops/table.h"

namespace outpace::onnx {
namespace {

void refuse_flags(const OpNode& node, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (node.integer(name, 0) > 0) refuse("{} is not implemented", name);
  }
}

// `inputs` and `outputs` are the numbers of those that are implemented.
void refuse_beyond(const OpNode& node, int inputs, int outputs) {
  for (int index = inputs; index < node.input_count(); ++index) {
    if (node.has_input(index)) refuse("input {} is not implemented", index);
  }
  if (node.has_output(outputs)) refuse("output {} is not implemented", outputs);
}

double scale_of(const OpNode& node, Value query) {
  return node.real("scale", 0) != 0 ? node.real("scale", 0) : default_scale(query);
}

// From each sequence's end, perhaps followed by each one's start, or from a flag for each key or score.
Value unpadded_keys(Value mask, int64_t batch, Value key) {
  if (mask.rank() == 2) return less(0, insert_axis(insert_axis(mask, 1), 1));
  if (mask.rank() == 3) return less(0, insert_axis(mask, 1));
  if (mask.rank() != 1 || (mask.extent(0) != batch && mask.extent(0) != 2 * batch))
    refuse("a mask of shape {} is not implemented", outpace::to_string(mask.shape()));
  const auto bound = [&](int64_t first) {
    return along_axis(cast(slice_axis(mask, 0, first, batch), key.dtype()), 0, 4);
  };
  const Value before_end = less(key, bound(0));
  return mask.extent(0) == batch ? before_end : before_end & less_equal(bound(batch), key);
}

// Attention and MultiHeadAttention have their bias at the same place, but not their mask.
Value attend(const OpNode& node, Value query, Value key, Value value, int mask_index) {
  const int64_t queries = query.extent(kTimeAxis), keys = key.extent(kTimeAxis);
  const Value column = iota(node.builder(), keys, kKeyAxis, 4);
  const Value zero = scalar_like(query, 0);
  const Value penalty = scalar_like(query, node.real("mask_filter_value", -10'000));
  std::optional<Value> bias = node.optional_input(5);
  if (node.has_input(mask_index)) {
    const Value mask = select(unpadded_keys(node.input(mask_index), query.extent(0), column), zero, penalty);
    bias = bias ? *bias + mask : mask;
  }
  if (node.flag("unidirectional") && queries > 1) {
    const Value row = iota(node.builder(), queries, kTimeAxis, 4) + static_cast<double>(keys - queries);
    bias = select(less_equal(column, row), bias.value_or(zero), scalar_like(query, -kInfinity));
  }
  return merge_heads(attention(query, key, value, bias, {scale_of(node, query)}));
}

Bindings projected_attention(const OpNode& node) {
  refuse_flags(node, {"do_rotary", "past_present_share_buffer"});
  node.ignore("rotary_embedding_dim");
  refuse_beyond(node, 6, 2);
  require_rank(node.input(0), 3, "the input");
  Value packed = matmul(node.input(0), node.input(1));
  if (node.has_input(2)) packed = packed + node.input(2);
  const Shape widths = node.integers("qkv_hidden_sizes", Shape(3, packed.extent(2) / 3));
  require(widths.size() == 3, "qkv_hidden_sizes needs three elements");
  std::vector<Value> parts = split_into(packed, 2, widths);
  for (Value& part : parts) part = split_heads(part, node.required<int64_t>("num_heads"));
  for (int index = 1; index < 3 && node.has_input(4); ++index)
    parts[index] = concat({element_at(node.input(4), 0, index - 1), parts[index]}, kTimeAxis);
  const Value y = attend(node, parts[0], parts[1], parts[2], 3);
  if (!node.has_output(1)) return {y};
  return {y, stack({parts[1], parts[2]}, 0)};
}

Bindings multi_head_attention(const OpNode& node) {
  refuse_beyond(node, 8, 3);
  if (!node.has_input(2)) refuse("packed queries, keys and values are not implemented");
  require_rank(node.input(0), 3, "the query");
  const auto heads = [&](int index) {
    Value x = node.input(index);
    // Keys and values that come split have their bias already.
    if (node.has_input(3) && x.rank() == 3)
      x = x + slice_axis(node.input(3), 0, index * node.input(0).extent(2), x.extent(2));
    x = split_heads(x, node.required<int64_t>("num_heads"));
    return index > 0 && node.has_input(5 + index) ? concat({node.input(5 + index), x}, kTimeAxis) : x;
  };
  const Value key = heads(1), value = heads(2);
  if (node.flag("unidirectional") && node.input(0).extent(1) > 1 &&
      split_heads(node.input(1), key.extent(1)).extent(kTimeAxis) != node.input(0).extent(1))
    refuse("unidirectional attention needs as many new keys as queries");
  return {attend(node, heads(0), key, value, 4), key, value};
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

Value grouped_bias(const OpNode& node, Value query, Value row, int64_t keys) {
  const Value column = iota(node.builder(), keys, kKeyAxis, 4);
  Value visible = less_equal(column, row);
  if (const int64_t window = node.integer("local_window_size", -1); window >= 0)
    visible = visible & less(row - column, static_cast<double>(window));
  Value bias = scalar_like(query, 0);
  if (node.has_input(10))
    bias = pad_axis(node.input(10), kKeyAxis, 0, keys - node.input(10).extent(kKeyAxis));
  return select(visible, bias, scalar_like(query, -kInfinity));
}

Bindings group_query_attention(const OpNode& node) {
  refuse_flags(node, {"smooth_softmax", "qk_output"});
  refuse_beyond(node, 11, 3);
  std::vector<Value> parts = grouped_heads(node);
  const int64_t queries = parts[0].extent(kTimeAxis), total = node.known_integer(6);
  const int64_t length = std::max(total, node.has_input(3) ? node.input(3).extent(kTimeAxis) : 0);
  checked_range(node, node.input(5), 0, length - 1, "entry of seqlens_k");
  // A prompt starts the cache, even where it is padded.
  const Value used =
      queries == total ? node.builder().scalar(DType::i64, 0)
                       : along_axis(cast(node.input(5), DType::i64), 0, 4) + static_cast<double>(1 - queries);
  const Value row = used + iota(node.builder(), queries, kTimeAxis, 4);

  const bool interleaved = node.flag("rotary_interleaved");
  for (int index = 0; index < 2 && node.flag("do_rotary"); ++index) {
    const Value positions = node.has_input(9) && queries != total ? node.input(9) : drop_axes(row, {1, 3});
    const Value offset = node.has_input(9) && queries == total
                             ? slice_axis(along_axis(node.input(9), 0, 1), 0, 0, 1)
                             : scalar_like(positions, 0);
    checked_indices(node, positions + offset, node.input(7).extent(0), "position");
    parts[index] = rotated_at(parts[index], positions + offset, node.input(7), node.input(8), interleaved);
  }
  for (int index = 1; index < 3; ++index)
    parts[index] = appended(node.optional_input(2 + index), parts[index], used, length);

  const Value query = parts[0], bias = grouped_bias(node, query, row, length);
  const Value key = repeat_heads(parts[1], query.extent(1)), value = repeat_heads(parts[2], query.extent(1));
  const double scale = scale_of(node, query), cap = node.real("softcap", 0);
  if (cap <= 0) return {merge_heads(attention(query, key, value, bias, {scale})), parts[1], parts[2]};
  const Value scores = map(Op::tanh, {matmul(query, transposed(key)) * (scale / cap)}) * cap;
  return {merge_heads(matmul(softmax(scores + bias, kKeyAxis), value)), parts[1], parts[2]};
}

}  // namespace

OpTable microsoft_attention_ops() {
  return {
      {"Attention", projected_attention},
      {"GroupQueryAttention", group_query_attention},
      {"MultiHeadAttention", multi_head_attention},
      {"RotaryEmbedding", microsoft_rotary_embedding},
  };
}

}  // namespace outpace::onnx
