#pragma once

#include "ir/builder.h"

// What the attention operators share. A tensor of heads is [batch, head, time, size].
namespace outpace::onnx {

constexpr int kTimeAxis = 2;
constexpr int kKeyAxis = 3;  // of the scores

// From [batch, time, heads * size]. An input of rank 4 is split already.
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);

// Gives each group of query heads its own copy of the head that they share.
Value repeat_heads(Value x, int64_t heads);

double default_scale(Value query);

// How the products of queries and keys become the operand of the softmax, in this order.
struct Scoring {
  double scale;
  double cap = 0;  // if positive, a tanh keeps the scores within it
  std::optional<Value> bias;
  // Selects the scores that count, so that a hidden key may hold anything. Adding -infinity to NaN would not.
  std::optional<Value> visible;

  void show_only(Value condition);
  Value capped(Value query, Value key) const;
  Value logits(Value query, Value key) const;
};

// One attention node, unless the scores are capped.
Value attended(Value query, Value key, Value value, const Scoring& scoring);

// Zeros from each sequence's length on, where a cache may hold anything. Even a weight of zero passes NaN on.
Value up_to_lengths(Value value, Value lengths);

// Turns pairs of each head's first elements by angles whose cosines and sines are [batch, time, pair].
// The members of a pair are neighbours if `interleaved`, and else one is in each half.
Value rotated(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace outpace::onnx
