// libFuzzer's entry points: fuzz --target=NAME [libFuzzer's flags] CORPUS

#include <cstdint>

#include "fuzz/targets.h"

// NOLINTBEGIN(readability-identifier-naming)
extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t capacity);

namespace {

const outpace::fuzz::Target* target = nullptr;

std::string_view view_of(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

std::string with_bytes_mutated(std::string bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + 32);
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

}  // namespace

extern "C" {

int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  target = &outpace::fuzz::chosen_target(*argc, *argv);
  return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  outpace::fuzz::outcome_of([&] { target->take(view_of(data, size)); });
  return 0;
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t* data, size_t size, const uint8_t* other, size_t other_size,
                                 uint8_t* result, size_t capacity, unsigned seed) {
  if (target->mutate == nullptr) return 0;
  outpace::fuzz::Choices choose(seed, with_bytes_mutated);
  const std::string mutated = target->mutate(view_of(data, size), view_of(other, other_size), choose);
  return mutated.copy(reinterpret_cast<char*>(result), capacity);
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t capacity, unsigned seed) {
  if (target->mutate == nullptr) return LLVMFuzzerMutate(data, size, capacity);
  return LLVMFuzzerCustomCrossOver(data, size, nullptr, 0, data, capacity, seed);
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
