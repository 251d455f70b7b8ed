#pragma once

#include <array>
#include <vector>

#include "cuda/driver/driver.h"
#include "plan/backend.h"

namespace outpace::cuda {

// Copies between tensors and the leading corners of larger ones. One launch moves dozens of them.
class CornerCopies {
 public:
  // As Corner's functions of these names. `whole` is an array of `shape`.
  void insert(void* whole, const Shape& shape, const DeviceTensor& live, bool clears_rest);
  void extract(const DeviceTensor& live, void* whole, const Shape& shape);

  // These two are for the current context.
  void enqueue(CUstream stream);
  static void prepare();  // compiles the kernel now, if there is a compiler

 private:
  // As in cuda/kernels/corner_copy.cuh.
  struct Copy {
    void *walked, *other;
    uint16_t unit, writes_walked;
    uint32_t count;
    std::array<uint32_t, 5> walked_extents, other_extents;
  };

  void add(void* whole, const Shape& shape, const DeviceTensor& live, bool walks_whole, bool writes_walked);

  std::vector<Copy> copies_;
};

}  // namespace outpace::cuda
