#pragma once

#include <span>
#include <vector>

#include "cpu/product/windows.h"
#include "cpu/simd/product_loops.h"

namespace outpace::cpu {

// Lists where a depthwise convolution's taps lie for a block of output pixels. Taps that are a stride apart
// share one list, which is longer than each run by a margin.
class TapLists {
 public:
  TapLists(const Geometry& geometry, const Image& input, int64_t most_rows, WorkspaceLayout& layout);

  std::span<const Strand> strands() const { return strands_; }
  int64_t tap_stride() const { return lists_across_ * geometry_.groups; }

  void locate(const Memory& memory, std::byte* workspace, Range pixels) const;

  // Calls `visit(starts, first_row, rows)` for each part of the block that no margin interrupts.
  template <typename Visit>
  void for_each_part(std::byte* workspace, Range pixels, const Visit& visit) const {
    const float** starts = starts_.in(workspace);
    if (margin_ == 0) return visit(starts, 0, static_cast<int>(pixels.size()));
    for_each_run(geometry_, pixels, [&](const Run& run) {
      visit(starts, run.first, run.count);
      starts += run.count + margin_;
    });
  }

 private:
  void add_strands(int64_t tap_row, int64_t first_tap);

  Geometry geometry_;
  Windows windows_;
  int64_t lists_across_, margin_;
  int64_t pitch_;  // from one list to the next
  Slot<const float*> starts_;
  std::vector<Strand> strands_;
};

}  // namespace outpace::cpu
