#pragma once

#include <optional>
#include <vector>

#include "cuda/lower/schedule.h"

// Which of a map's elements each thread takes.
namespace outpace::cuda {

// The loop along which the map reads memory, if neighbours in its last loop lie far apart there.
std::optional<int> transposed_loop(const Region& map);

// The outer loop along which a thread can share most of its work, if a map spends much on its indices.
std::optional<int> coarsened_loop(const Region& map);

// A thread's number is taken apart as a numeral. A unit of this digit moves the loop's counter by `step`.
struct Digit {
  int loop;
  int64_t base, step = 1;
};

// The most significant first. `extents` are the map's, with the last in vectors.
std::vector<Digit> digits_of(const Region& map, const Shape& extents, const Schedule& schedule);

}  // namespace outpace::cuda
