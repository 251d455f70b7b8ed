#pragma once

#include <string>
#include <vector>

#include "cuda/lower/tactic.h"

namespace outpace::cuda {

// How a block of kernels/attention.cuh divides its work and its shared memory.
struct AttentionTiling {
  int warps, keys;
  bool by_warpgroups = false;
  int resident = 0;       // blocks on a multiprocessor, or zero to leave that to the compiler
  bool overlaps = false;  // one tile's softmax with the last one's product, which takes a further stage
  int stages = 2;
  int barriers_after_ring = 0, shared_bytes = 0;

  std::string name() const;
};

// Of a bias or a mask.
inline bool has_one_row(const View& view) { return view.shape[2] == 1 || view.strides[2] == 0; }

// Best guess first.
std::vector<AttentionTiling> attention_tilings(const Plan& plan, const Step& step, const DeviceSpec& device,
                                               const Switches& switches, bool dynamic);

}  // namespace outpace::cuda
