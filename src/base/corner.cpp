#include "base/corner.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace outpace {

Corner::Corner(const Shape& whole, const Shape& live, int element_size)
    : whole_{element_size}, live_{element_size} {
  ensure(std::ranges::equal(live, whole, std::less_equal()), "a tensor fits its capacity");
  for (size_t axis = whole.size(); axis-- > 0;) {
    if (whole[axis] == 1 && live[axis] == 1) continue;
    if (whole_.back() != live_.back()) {
      whole_.push_back(1);
      live_.push_back(1);
    }
    whole_.back() *= whole[axis];
    live_.back() *= live[axis];
  }
  whole_strides_ = live_strides_ = {1};
  for (size_t axis = 0; axis + 1 < whole_.size(); ++axis) {
    whole_strides_.push_back(whole_strides_.back() * whole_[axis]);
    live_strides_.push_back(live_strides_.back() * live_[axis]);
  }
}

void Corner::copy(size_t axis, Way way, std::byte* to, const std::byte* from) const {
  const bool fills = way != Way::out;
  const int64_t to_stride = (fills ? whole_strides_ : live_strides_)[axis];
  const int64_t from_stride = (fills ? live_strides_ : whole_strides_)[axis];
  if (axis == 0 && live_[0] > 0) std::memcpy(to, from, live_[0]);
  for (int64_t index = 0; axis > 0 && index < live_[axis]; ++index)
    copy(axis - 1, way, to + index * to_stride, from + index * from_stride);
  if (way == Way::in_and_clear)
    std::memset(to + live_[axis] * to_stride, 0, (whole_[axis] - live_[axis]) * to_stride);
}

void Corner::insert(std::byte* whole, const std::byte* live, bool clears_rest) const {
  copy(whole_.size() - 1, clears_rest ? Way::in_and_clear : Way::in, whole, live);
}
void Corner::extract(std::byte* live, const std::byte* whole) const {
  copy(whole_.size() - 1, Way::out, live, whole);
}

}  // namespace outpace
