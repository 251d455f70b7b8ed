#include "base/shape.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/model_limits.h"
#include "base/ranges.h"

namespace outpace {

int64_t element_count(const Shape& shape) {
  // Zero extents are skipped so that the strides of an empty shape cannot overflow either.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) fail(ErrorKind::invalid_model, "the shape {} has a negative extent", to_string(shape));
    empty = empty || extent == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) || count > kMostElements) {
      throw BeyondLimit(fmt::format("the shape {} has too many elements: a tensor may have at most 2^48",
                                    to_string(shape)));
    }
  }
  return empty ? 0 : count;
}

Shape row_major_strides(const Shape& shape) {
  Shape strides(shape.size());
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

std::string to_string(const Shape& shape) {
  return shape.empty() ? "scalar" : fmt::to_string(fmt::join(shape, "x"));
}

Shape permuted(const Shape& values, const Axes& axes) {
  return transformed(axes, [&](int axis) { return values[axis]; });
}

Shape broadcast_strides(const Shape& shape) {
  Shape strides = row_major_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

}  // namespace outpace
