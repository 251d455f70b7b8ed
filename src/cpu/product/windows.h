#pragma once

#include <vector>

#include "cpu/product/geometry.h"
#include "cpu/product/workspace.h"

namespace outpace::cpu {

// Lists where the windows of a block of output pixels lie, so that the input is read in place. A segment is
// a tap or, where few channels would make that short, a whole row of taps.
class Windows {
 public:
  Windows(const Geometry& geometry, const Image& input);

  int segments() const { return static_cast<int>(geometry_.down.taps * segments_across()); }
  int64_t depth() const { return geometry_.depth() / segments(); }  // of a segment
  const float* padding() const { return zeros_.data(); }            // where any segment in it starts

  void reserve(WorkspaceLayout& layout, int64_t most_rows);

  // For each segment, its start in each window, at the first channel of the first group.
  const float* const* locate(const Memory& memory, std::byte* workspace, Range pixels) const;
  // The same for one segment and one run, which may go on beyond the last output of its row.
  void locate_tap(const Memory& memory, const Run& run, int64_t tap_row, int64_t tap,
                  const float** starts) const;

 private:
  int64_t segments_across() const { return joins_taps_ ? 1 : geometry_.across.taps; }
  void locate_joined(const float* line, const Run& run, const float** starts, float*& copies) const;

  Geometry geometry_;
  Image input_;
  bool joins_taps_;
  std::vector<float> zeros_;
  Slot<const float*> starts_;
  Slot<float> copies_;  // of joined taps that reach into the padding
};

}  // namespace outpace::cpu
