#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace outpace {

using Shape = std::vector<int64_t>;  // extents; also strides and other per-axis numbers
using Axes = std::vector<int>;

int64_t element_count(const Shape& shape);  // fails on overflow
Shape row_major_strides(const Shape& shape);
std::string to_string(const Shape& shape);  // "1x3x224x224", or "scalar"

// The elements of `values` at `axes`, in that order.
Shape permuted(const Shape& values, const Axes& axes);
// The strides that read a row-major array of `shape` while its axes of extent one are broadcast.
Shape broadcast_strides(const Shape& shape);

constexpr int64_t ceil_div(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return ceil_div(value, multiple) * multiple; }

}  // namespace outpace
