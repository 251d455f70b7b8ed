#include "cuda/driver/corner_copies.h"

#include <algorithm>
#include "base/corner.h"
#include "cuda/driver/command.h"
#include "cuda/driver/compiler.h"
#include "cuda/driver/utility_kernel.h"

namespace outpace::cuda {
namespace {

constexpr const char* kKernel = "corner_copy";

}  // namespace

void CornerCopies::insert(void* whole, const Shape& shape, const DeviceTensor& live, bool clears_rest) {
  add(whole, shape, live, /*walks_whole=*/clears_rest, /*writes_walked=*/clears_rest);
}

void CornerCopies::extract(const DeviceTensor& live, void* whole, const Shape& shape) {
  add(whole, shape, live, /*walks_whole=*/false, /*writes_walked=*/true);
}

void CornerCopies::add(void* whole, const Shape& shape, const DeviceTensor& live, bool walks_whole,
                       bool writes_walked) {
  if (live.byte_size() == 0) return;
  const Corner corner(shape, live.shape, size_of(live.dtype));
  const Shape &walked = walks_whole ? corner.whole() : corner.live(),
              &other = walks_whole ? corner.live() : corner.whole();
  const int64_t unit = alignment_of(
      walked[0] | other[0] | reinterpret_cast<intptr_t>(whole) | reinterpret_cast<intptr_t>(live.data.get()),
      16);
  Copy copy{walks_whole ? whole : live.data.get(), walks_whole ? live.data.get() : whole,
            static_cast<uint16_t>(unit), static_cast<uint16_t>(writes_walked),
            static_cast<uint32_t>(element_count(walked) / unit)};
  ensure(walked.size() <= copy.walked_extents.size() && element_count(corner.whole()) / unit <= UINT32_MAX,
         "a padded tensor is within the importer's limits");
  for (size_t axis = 0; axis < copy.walked_extents.size(); ++axis) {
    copy.walked_extents[axis] = axis < walked.size() ? walked[axis] / (axis == 0 ? unit : 1) : 1;
    copy.other_extents[axis] = axis < other.size() ? other[axis] / (axis == 0 ? unit : 1) : 1;
  }
  copies_.push_back(copy);
}

void CornerCopies::enqueue(CUstream stream) {
  constexpr size_t kCopiesInALaunch = 63;  // whose arguments fill 4 KiB
  for (size_t first = 0; first < copies_.size(); first += kCopiesInALaunch) {
    std::array<Copy, kCopiesInALaunch> part = {};
    const size_t count = std::min(kCopiesInALaunch, copies_.size() - first);
    std::copy_n(&copies_[first], count, part.begin());
    launch_utility_kernel(kKernel, std::ranges::max(part, {}, &Copy::count).count, static_cast<int>(count),
                          {part.data()}, stream);
  }
}

void CornerCopies::prepare() {
  if (compiler_component().found) utility_kernel(kKernel);
}

}  // namespace outpace::cuda
