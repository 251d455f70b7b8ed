#pragma once

#include <algorithm>

namespace outpace::reference {

// A box of Suppress. Every back end follows this arithmetic step by step, so that they keep the same boxes.
struct Box {
  float top, left, bottom, right;

  static Box from_corners(const float* corners) {
    return {std::min(corners[0], corners[2]), std::min(corners[1], corners[3]),
            std::max(corners[0], corners[2]), std::max(corners[1], corners[3])};
  }

  float area() const { return (bottom - top) * (right - left); }

  bool overlaps(const Box& other, float threshold) const {
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const float width = std::min(right, other.right) - std::max(left, other.left);
    if (!(std::min(height, width) > 0)) return false;
    const float shared = height * width;
    return shared / (area() + other.area() - shared) > threshold;
  }
};

}  // namespace outpace::reference
