#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "base/tensor.h"

namespace outpace {

// Whether each call draws new random numbers, or all draw the same so that their results can be compared.
enum class Draws : uint8_t { anew, fixed };

// Gives each call of an engine its key for random numbers. Any number of threads may share it.
class RandomKeys {
 public:
  explicit RandomKeys(std::optional<uint64_t> seed) : seed_(seed) {}

  Tensor next(Draws draws);

 private:
  std::optional<uint64_t> seed_;
  std::atomic<uint64_t> calls_ = 0;
};

}  // namespace outpace
