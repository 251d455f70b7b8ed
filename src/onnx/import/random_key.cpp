#include "onnx/import/random_key.h"

namespace outpace::onnx {
namespace {

uint64_t scrambled_word(uint64_t x) {
  x = (x ^ (x >> 30)) * kFirstRandomFactor;
  x = (x ^ (x >> 27)) * kSecondRandomFactor;
  return x ^ (x >> 31);
}

}  // namespace

uint64_t random_word(uint64_t seed, uint64_t position) {
  return scrambled_word(scrambled_word(seed + kRandomStep) + position * kRandomStep);
}

Tensor random_key(uint64_t seed, uint64_t call) {
  const Tensor key(DType::u64, {2});
  // A draw adds its own random_word. Without one more round, call 0's draw 1 could be call 1's draw 0.
  key.data<uint64_t>()[kWordForUnseededNodes] = scrambled_word(random_word(seed, call));
  key.data<uint64_t>()[kWordForSeededNodes] = scrambled_word(call);
  return key;
}

}  // namespace outpace::onnx
