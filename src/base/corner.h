#pragma once

#include <cstddef>

#include "base/shape.h"

namespace outpace {

// The leading corner of a dense array, and a dense array of the corner's shape, as rows of bytes.
class Corner {
 public:
  Corner(const Shape& whole, const Shape& live, int element_size);

  // Both are innermost first and merged where they can be, and the first axis counts bytes.
  const Shape& whole() const { return whole_; }
  const Shape& live() const { return live_; }

  void insert(std::byte* whole, const std::byte* live, bool clears_rest) const;
  void extract(std::byte* live, const std::byte* whole) const;

 private:
  enum class Way : uint8_t { out, in, in_and_clear };

  void copy(size_t axis, Way way, std::byte* to, const std::byte* from) const;

  Shape whole_, live_;
  Shape whole_strides_, live_strides_;
};

}  // namespace outpace
