#pragma once

#include <cstddef>
#include <cstdint>

#include "base/shape.h"

namespace outpace::cpu {

// An array in each thread's workspace.
template <typename T>
struct Slot {
  int64_t offset = 0;

  T* in(std::byte* workspace) const { return reinterpret_cast<T*>(workspace + offset); }
};

class WorkspaceLayout {
 public:
  template <typename T>
  Slot<T> reserve(int64_t count) {
    constexpr int64_t kCacheLine = 64;
    const Slot<T> slot{bytes_};
    bytes_ += round_up(count * static_cast<int64_t>(sizeof(T)), kCacheLine);
    return slot;
  }

  int64_t bytes() const { return bytes_; }

 private:
  int64_t bytes_ = 0;
};

}  // namespace outpace::cpu
