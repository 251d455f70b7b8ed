#include "cuda/lower/map_walk.h"

#include <algorithm>

namespace outpace::cuda {

std::optional<int> transposed_loop(const Region& map) {
  constexpr int64_t kLeastStride = 8, kFewestColumns = 33, kFewestRows = 4;
  const int last = map.rank() - 1;
  if (last < 1 || map.extents[last] < kFewestColumns) return std::nullopt;
  for (const Instruction& load : map.code) {
    if (load.code != Code::load) continue;
    const Shape strides = first_strides(load.offset, map.rank());
    // The last loop may take each element twice, or alternate between two tensors.
    const int64_t far = load.offset.evaluate([&](const Atom& atom) {
      return atom.kind == Atom::Kind::variable && atom.id == last ? kFewestColumns - 1 : 0;
    });
    const int64_t near = load.offset.evaluate([](const Atom&) { return 0; });
    if (std::abs(far - near) < kLeastStride * (kFewestColumns - 1)) continue;
    for (int loop = 0; loop < last; ++loop) {
      if (strides[loop] == 1 && map.extents[loop] >= kFewestRows) return loop;
    }
  }
  return std::nullopt;
}

std::optional<int> coarsened_loop(const Region& map) {
  constexpr int64_t kLongest = 128, kLeastExtent = 8;
  const auto has_costly_index = [](const Instruction& each) {
    return each.code == Code::load && !each.offset.is_affine();
  };
  if (std::ssize(map.code) > kLongest || std::ranges::none_of(map.code, has_costly_index))
    return std::nullopt;
  std::optional<int> best;
  int64_t fewest = INT64_MAX;
  for (int loop = 0; loop + 1 < map.rank(); ++loop) {
    const int64_t varying = std::ranges::count(varies_along(map, loop, loop + 1), true);
    if (map.extents[loop] >= kLeastExtent && varying < fewest) best = loop, fewest = varying;
  }
  return best;
}

// A patch is as high as a warp's loads need to use whole sectors of memory, and as wide as its stores do.
std::vector<Digit> digits_of(const Region& map, const Shape& extents, const Schedule& schedule) {
  constexpr int64_t kPatchRows = 32, kPatchVectors = 4;
  std::vector<Digit> digits;
  digits.reserve(map.rank());
  for (int loop = 0; loop < map.rank(); ++loop) digits.push_back({loop, extents[loop]});
  const auto coarsen = [&](int loop, int64_t step) {
    digits[loop] = {loop, ceil_div(extents[loop], step), step};
  };
  if (schedule.coarsening > 1) coarsen(coarsened_loop(map).value(), schedule.coarsening);
  if (schedule.takes_patches) {
    const int across = transposed_loop(map).value(), last = map.rank() - 1;
    const int64_t rows = ceil_div(extents[across], ceil_div(extents[across], kPatchRows));
    coarsen(across, rows);
    coarsen(last, kPatchVectors);
    std::rotate(digits.begin() + across, digits.begin() + across + 1, digits.end() - 1);
    digits.insert(digits.end(), {{across, rows}, {last, kPatchVectors}});
  }
  return digits;
}

}  // namespace outpace::cuda
