#pragma once

#include <cstdint>

#include "base/tensor.h"

// Random operators keep no state. Their numbers are a function of a key, which is one more input of the
// graph and differs from call to call.
namespace outpace::onnx {

// The constants of the generator SplitMix64. Its state advances by the step, and a number is the state
// after two rounds of a shift and a product.
constexpr uint64_t kRandomStep = 0x9E37'79B9'7F4A'7C15;
constexpr uint64_t kFirstRandomFactor = 0xBF58'476D'1CE4'E5B9, kSecondRandomFactor = 0x94D0'49BB'1331'11EB;

// Number `position` of the sequence that `seed` names. Similar seeds name unrelated sequences.
uint64_t random_word(uint64_t seed, uint64_t position);

// A key's two words. A node with a `seed` attribute reads the second, which depends on the call alone.
constexpr int64_t kWordForUnseededNodes = 0, kWordForSeededNodes = 1;

Tensor random_key(uint64_t seed, uint64_t call);

// For runs that are to be compared with each other.
inline Tensor fixed_random_key() { return random_key(0, 0); }

}  // namespace outpace::onnx
