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

// Turns pairs of each head's first elements by angles whose cosines and sines are [batch, time, pair].
// The members of a pair are neighbours if `interleaved`, and else one is in each half.
Value rotated(Value x, Value cosines, Value sines, bool interleaved);

}  // namespace outpace::onnx
