#pragma once

#include <cstdint>

#include "base/dtype.h"

namespace outpace {

// Narrows 64 bits to an integer type.
class Wrapping {
 public:
  explicit Wrapping(DType type)
      : mask_(UINT64_MAX >> (type == DType::boolean ? 63 : 64 - 8 * size_of(type))),
        sign_(is_signed_integer(type) ? mask_ / 2 + 1 : 0) {}

  int64_t operator()(uint64_t bits) const { return static_cast<int64_t>(((bits & mask_) ^ sign_) - sign_); }

 private:
  uint64_t mask_, sign_;
};

}  // namespace outpace
