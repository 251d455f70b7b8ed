#pragma once

#include <cstddef>
#include <vector>

#include "base/parallel.h"
#include "base/shape.h"

namespace outpace {

// A row-major walk over a shape that tracks an offset into each of several strided arrays.
// Neighbouring axes are merged where every array allows it, so that runs are long.
class StridedLoop {
 public:
  StridedLoop(const Shape& shape, const std::vector<Shape>& strides);

  // The distance between neighbours of a run, in one array.
  int64_t step(int array) const { return strides_.back()[array]; }

  // Calls `visit(offsets, length)` for runs that cover the shape once, on several threads if it is large.
  template <typename Visit>
  void for_each_run(const Visit& visit) const {
    parallel_ranges(size_, kElementsPerTask, [&](int64_t begin, int64_t end) {
      for (Cursor cursor = cursor_at(begin); begin < end; next_row(cursor)) {
        const int64_t left_in_row = extents_.back() - cursor.coordinates.back();
        const int64_t length = left_in_row < end - begin ? left_in_row : end - begin;
        visit(cursor.offsets.data(), length);
        begin += length;
      }
    });
  }

 private:
  static constexpr int64_t kElementsPerTask = 1 << 17;

  struct Cursor {
    Shape coordinates, offsets;
  };
  Cursor cursor_at(int64_t position) const;
  void next_row(Cursor& cursor) const;

  int64_t size_;
  Shape extents_;
  std::vector<Shape> strides_;  // by axis, then by array
};

// Copies an array of `shape`. Strides count elements; the source's may be zero or negative.
void copy_strided(std::byte* target, const Shape& target_strides, const std::byte* source,
                  const Shape& source_strides, const Shape& shape, int element_size);

}  // namespace outpace
