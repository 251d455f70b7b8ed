#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <vector>

#include "cuda/driver/driver.h"

namespace outpace::cuda {

// A launch with its addresses filled in. Making or enqueuing one may throw a Refusal.
struct Command {
  std::function<void(CUstream)> enqueue;
  bool is_our_kernel = false;  // a single kernel that may follow others by programmatic edges
  bool is_recordable = true;   // in a graph
};

using Commands = std::vector<Command>;

// Turns Addresses into pointers, given where the allocation that each one names begins.
struct Locator {
  std::function<CUdeviceptr(const Address&)> base_of;

  void* operator()(const Address& address) const {
    return as_pointer(base_of(address) + address.byte_offset);
  }
};

// The largest power of two, up to `most`, that divides `value`.
constexpr int64_t alignment_of(int64_t value, int64_t most) { return (value | most) & -(value | most); }

}  // namespace outpace::cuda
