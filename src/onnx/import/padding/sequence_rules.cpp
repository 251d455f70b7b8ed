// Padding through the recurrent layers and the operators for attention.

#include "onnx/import/ops/control_context.h"
#include "onnx/import/ops/heads.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/microsoft/grouped_attention.h"
#include "onnx/import/padding/rules.h"

namespace outpace::onnx {
namespace {

Bindings inputs_of(const PaddedNode& call, size_t at_least = 0) {
  Bindings inputs(std::max<size_t>(call.node.input_count(), at_least));
  for (int index = 0; index < call.node.input_count(); ++index) inputs[index] = call.node.binding(index);
  return inputs;
}

// An input that must have these extents, or one on the axes along which it may be broadcast.
Padded input_of_extents(const PaddedNode& call, int index, const Sizes& extents, bool broadcasts = false) {
  const Sizes own = call.input(index).extents;
  if (broadcasts ? own.size() > extents.size() : own.size() != extents.size())
    fail_to_pad(fmt::format("this rank of input {}", index));
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (!broadcasts || !own[axis].is(1)) call.unify(own[axis], extents[extents.size() - own.size() + axis]);
  }
  return aligned(call.input(index), extents);
}

// The operator's own lengths stop each sequence at its live end.
Bindings recurrent_live(const PaddedNode& call) {
  require_rank(call.input(0).value, 3, "the input");
  require_static(call.input(0), {2});
  const bool batch_first = call.node.flag("layout");
  const Size time = call.input(0).extents[batch_first ? 1 : 0],
             batch = call.input(0).extents[batch_first ? 0 : 1];
  call.require_some(time);
  Bindings inputs = inputs_of(call, 5);
  for (int index = 5; index < 7; ++index) {
    if (!call.node.has_input(index)) continue;
    require_rank(call.input(index).value, 3, "the states");
    Sizes extents = call.input(index).extents;
    extents[batch_first ? 0 : 1] = batch;
    inputs[index] = input_of_extents(call, index, extents).value;
  }
  if (call.node.has_input(4)) {
    inputs[4] = live_indices(call, input_of_extents(call, 4, {batch}), time + 1, /*may_be_negative=*/false,
                             "sequence length");
  } else if (time.lowest() > 0 && (time.varies() || batch.varies())) {
    const Padded lengths = {broadcast(call.padder.scalar(time), {batch.capacity()}), {batch}};
    inputs[4] = call.padder.masked(lengths, padded_axes(lengths), 0);
  } else if (time.varies()) {
    inputs[4] = broadcast(call.padder.scalar(time), {batch.capacity()});
  }
  inputs[0] = call.input(0).value;
  Bindings results;
  for (const Value value : call.as(call.node.with_inputs(inputs)).at_capacity({})) {
    Sizes extents = call.padder.constants(value.shape());
    if (results.empty()) extents[batch_first ? 1 : 0] = time;
    extents.end()[batch_first ? -value.rank() : -2] = batch;
    results.push_back(call.padder.bound({value, extents}));
  }
  return results;
}

// Of [batch, time, width] or [batch, head, time, size].
Size time_of(const Padded& x) {
  if (x.value.rank() != 3 && x.value.rank() != 4) fail_to_pad("an operand of this rank");
  require_static(x, x.value.rank() == 4 ? Axes{1, 3} : Axes{2});
  if (const Sizes counts = extents_on_device({x}); !counts.empty()) throw CountsNeeded{counts};
  return x.extents.end()[-2];
}

Padded sequence_input(const PaddedNode& call, int index, Size batch, Size time) {
  time_of(call.input(index));
  Sizes extents = call.input(index).extents;
  extents[0] = batch;
  extents.end()[-2] = time;
  return input_of_extents(call, index, extents);
}

Binding as_sequence(const PaddedNode& call, Value x, Size batch, Size time) {
  Sizes extents = call.padder.constants(x.shape());
  extents[0] = batch;
  extents.end()[-2] = time;
  return call.padder.bound({x, extents});
}

// The same result, from an attention node that reads only the live keys.
Value with_live_keys(Value y, Value length) {
  Node node = y.node();
  if (node.kind == Kind::attention) {
    node.inputs.push_back(reshape(length, {1, 1, 1, 1}).id);
    std::get<Attention>(node.attributes).has_length = true;
  } else if (node.kind == Kind::reshape || node.kind == Kind::permute ||
             (node.kind == Kind::map && node.as<Op>() == Op::select)) {
    const int operand = node.kind == Kind::map ? 1 : 0;
    node.inputs[operand] = with_live_keys(y.input(operand), length).id;
  } else {
    fail_to_pad("this form of attention");
  }
  return y.builder->add(std::move(node));
}

// Inputs 0 to 2 are the query, the key and the value. A past is joined to the last two here.
struct AttentionCall {
  Size batch, queries, keys;
  Bindings inputs;

  AttentionCall(const PaddedNode& call, int first_past, int64_t key_heads)
      : batch(call.input(0).extents.at(0)),
        queries(time_of(call.input(0))),
        keys(time_of(call.input(1))),
        inputs(inputs_of(call, first_past + 3)) {
    if (call.node.has_output(3)) fail_to_pad("the output of scores");
    const Size fresh = keys;
    inputs[0] = sequence_input(call, 0, batch, queries).value;
    for (int index = 1; index < 3; ++index) {
      inputs[index] = sequence_input(call, index, batch, fresh).value;
      if (!call.node.has_input(first_past)) continue;
      const int past = first_past + index - 1;
      const Padded earlier = sequence_input(call, past, batch, time_of(call.input(first_past)));
      require_rank(earlier.value, 4, "the past");
      const Padded whole = appended(
          call, earlier,
          call.padder.view(as_sequence(call, split_heads(tensor_of(inputs[index]), key_heads), batch, fresh)),
          kTimeAxis);
      keys = whole.extents[kTimeAxis];
      inputs[index] = Padder::fitted(whole.value, whole.extents);
      inputs[past] = Absent{};
    }
  }

  // A bias or a mask for [batch, head, query, key].
  Padded scores_input(const PaddedNode& call, int index) const {
    const Sizes own = call.input(index).extents;
    return input_of_extents(call, index,
                            {batch, own.size() > 2 ? own.end()[-3] : call.integer(1), queries, keys},
                            /*broadcasts=*/true);
  }

  Bindings results(const PaddedNode& call) const {
    const std::vector<Value> values = call.as(call.node.with_inputs(inputs)).at_capacity({});
    const Value y = keys.varies() ? with_live_keys(values[0], call.padder.scalar(keys)) : values[0];
    return {as_sequence(call, y, batch, queries), as_sequence(call, values[1], batch, keys),
            as_sequence(call, values[2], batch, keys)};
  }
};

Bindings attention_live(const PaddedNode& call) {
  const OpNode& node = call.node;
  if (node.has_input(6) || node.integer("left_window_size", -1) >= 0 ||
      node.integer("right_window_size", -1) >= 0)
    fail_to_pad("a limit by position");
  require(node.has_input(4) == node.has_input(5), "past_key and past_value must be given together");
  AttentionCall attention(call, 4, node.integer("kv_num_heads", 0));
  const int64_t keys = attention.keys.capacity();
  std::optional<Value> mask;
  if (node.has_input(3)) {
    if (call.input(3).value.rank() == 0) fail_to_pad("a mask of one number");
    call.unify(call.input(3).extents.back(), attention.keys);
    const Padded given = attention.scores_input(call, 3);
    mask = call.padder.masked(given, {given.value.rank() - 1},
                              given.value.dtype() == DType::boolean ? 0 : -kInfinity);
  }
  static const Attribute kOff = int64_t{0};
  const bool follows_past = node.flag("is_causal") && node.has_input(4);
  if (follows_past) {
    const Value start = call.padder.scalar(time_of(call.input(4)));
    const Value is_visible = less_equal(iota(node.builder(), keys, 1, 2, DType::i32),
                                        call.padder.positions(attention.queries, 0, 2) + start);
    mask =
        !mask ? is_visible
              : (mask->dtype() == DType::boolean ? *mask & is_visible
                                                 : select(is_visible, *mask, scalar_like(*mask, -kInfinity)));
  }
  if (mask) attention.inputs[3] = *mask;
  return attention.results(call.as(follows_past ? node.with_attribute("is_causal", kOff) : node));
}

// A flag for each key, or the length of each sequence.
Value padding_mask(const PaddedNode& call, int index, Size batch, Size keys) {
  return input_of_extents(call, index,
                          call.input(index).value.rank() == 1 ? Sizes{batch} : Sizes{batch, keys})
      .value;
}

Bindings multi_head_attention_live(const PaddedNode& call) {
  const OpNode& node = call.node;
  if (!node.has_input(2) || (node.has_input(6) && node.has_input(3))) fail_to_pad("this form");
  AttentionCall attention(call, 6, node.required<int64_t>("num_heads"));
  if (node.flag("unidirectional") && !attention.queries.is(1)) call.unify(attention.queries, attention.keys);
  if (node.has_input(4)) attention.inputs[4] = padding_mask(call, 4, attention.batch, attention.keys);
  if (node.has_input(5)) attention.inputs[5] = attention.scores_input(call, 5).value;
  return attention.results(call);
}

Bindings projected_attention_live(const PaddedNode& call) {
  if (call.node.has_input(4) || call.node.has_input(5) || call.node.has_output(1))
    fail_to_pad("a past or a bias");
  const Size batch = call.input(0).extents.at(0), time = time_of(call.input(0));
  Bindings inputs = inputs_of(call);
  if (call.node.has_input(3)) inputs[3] = padding_mask(call, 3, batch, time);
  const Value y = call.as(call.node.with_inputs(inputs)).at_capacity({call.input(0).value})[0];
  return {as_sequence(call, time.varies() ? with_live_keys(y, call.padder.scalar(time)) : y, batch, time)};
}

// Whether every sequence has a key at each place of the past, as it does unless a batch is ragged or the
// cache is a buffer of fixed size. All layers of a model share one wait for the answer.
bool fills_the_past(const PaddedNode& call, Size grown, Size total) {
  const OpNode& node = call.node;
  const Size agrees = call.padder.algebra().of(Op::equal, {grown, total});
  if (agrees.is(0) || node.real("softcap", 0) != 0 || node.integer("smooth_softmax", 0) > 0 ||
      node.has_input(11))
    return false;
  const Padded last = call.input(5);
  const Value differs = ~equal(last.value, call.padder.scalar(grown - 1, last.value.dtype()));
  const Value any =
      reduce(Op::max, cast(call.padder.masked({differs, last.extents}, padded_axes(last), 0), DType::i32),
             axes_between(0, differs.rank()));
  const Value fills = equal(any, 0) & call.padder.scalar(agrees, DType::boolean);
  return !call.padder.follows_from_sizes(fills) &&
         node.context().read(fills, {}, "whether the sequences are equally long").real_at(0) != 0;
}

Bindings grouped_attention_live(const PaddedNode& call) {
  const OpNode& node = call.node;
  if (node.has_input(10) || node.has_output(3)) fail_to_pad("a bias or an output of the scores");
  const Size batch = call.input(0).extents.at(0), queries = time_of(call.input(0));
  const Size past = node.has_input(3) ? time_of(call.input(3)) : call.integer(0), total = call.sizes(6).at(0);
  const bool is_prompt = past.is(0) || queries == total;
  is_prompt ? void(call.unify(queries, total)) : call.guard(at_most(queries + 1, total));
  const bool only_grows = !is_prompt && fills_the_past(call, past + queries, total);
  if (only_grows) call.unify(total, past + queries);
  const Size cache = only_grows ? past + queries : greatest(total, past);
  Bindings inputs = inputs_of(call);
  for (int index = 0; index < 5; ++index) {
    if (!node.has_input(index)) continue;
    const Padded x = sequence_input(call, index, batch, index < 3 ? queries : past);
    inputs[index] = index < 3 || only_grows ? x.value : call.padder.masked(x, {kTimeAxis}, 0);
  }
  const Sizes lengths = call.input(5).value.rank() == 2 ? Sizes{batch, call.integer(1)} : Sizes{batch};
  inputs[5] = live_indices(call, input_of_extents(call, 5, lengths), cache, /*may_be_negative=*/false,
                           "entry of seqlens_k");
  if (node.has_input(9)) {
    const Padded positions = input_of_extents(call, 9, {batch, queries}, /*broadcasts=*/true);
    inputs[9] = call.padder.masked(positions, padded_axes(positions), 0);
  }
  const auto live = [&](Size size) {
    return size.varies() ? std::optional(call.padder.scalar(size)) : std::nullopt;
  };
  const Bindings results = grouped_attention(
      node.with_inputs(inputs), {total.capacity(), cache.capacity(), is_prompt, live(queries), live(cache),
                                 only_grows ? std::optional(call.padder.scalar(past)) : std::nullopt});
  const Value y = tensor_of(results[0]);
  return {as_sequence(call, only_grows && cache.varies() ? with_live_keys(y, call.padder.scalar(cache)) : y,
                      batch, queries),
          as_sequence(call, tensor_of(results[1]), batch, cache),
          as_sequence(call, tensor_of(results[2]), batch, cache)};
}

Bindings rotary_live(const PaddedNode& call, int positions_at) {
  const Size batch = call.input(0).extents.at(0), time = time_of(call.input(0));
  Bindings inputs = inputs_of(call);
  if (call.node.has_input(positions_at)) {
    require_rank(call.input(positions_at).value, 2, "the positions");
    const Padded positions = input_of_extents(call, positions_at, {batch, time}, /*broadcasts=*/true);
    inputs[positions_at] = call.padder.masked(positions, padded_axes(positions), 0);
  } else {
    for (int index = 1; index < 3; ++index)
      inputs[index] =
          input_of_extents(call, index, {batch, time, call.integer(call.input(index).value.extent(-1))},
                           /*broadcasts=*/true)
              .value;
  }
  return {as_sequence(call, call.as(call.node.with_inputs(inputs)).at_capacity({call.input(0).value})[0],
                      batch, time)};
}

}  // namespace

PaddingRules sequence_padding_rules() {
  return {
      {"Attention", {attention_live}},
      {"GRU", {recurrent_live}},
      {"LSTM", {recurrent_live}},
      {"RNN", {recurrent_live}},
      {"RotaryEmbedding", {[](const PaddedNode& call) { return rotary_live(call, 3); }}},
      {"com.microsoft.Attention", {projected_attention_live}},
      {"com.microsoft.GroupQueryAttention", {grouped_attention_live, {6}}},
      {"com.microsoft.MultiHeadAttention", {multi_head_attention_live}},
      {"com.microsoft.RotaryEmbedding", {[](const PaddedNode& call) { return rotary_live(call, 1); }}},
  };
}

}  // namespace outpace::onnx
