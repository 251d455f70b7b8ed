// Moves many tensors in one launch, each into or out of the leading corner of a larger one.
#include "common.cuh"

// As in cuda/driver/corner_copies.h. Axes go from the innermost out, and count units of `unit` bytes.
struct CornerCopy {
  void *walked, *other;
  u16 unit, writes_walked;
  u32 count;
  u32 walked_extents[5], other_extents[5];
};

struct CornerCopies {
  CornerCopy copies[63];
};

struct alignas(16) Quad {
  u32 words[4];
};

// Visits each element of one array, and its counterpart in the other. One that has none becomes zero.
template <typename Unit>
DEVICE void copy_corner(const CornerCopy& copy) {
  Unit *const walked = static_cast<Unit*>(copy.walked), *const other = static_cast<Unit*>(copy.other);
  for (u64 index = u64{blockIdx.x} * blockDim.x + threadIdx.x; index < copy.count;
       index += u64{gridDim.x} * blockDim.x) {
    u32 rest = index, counterpart = 0, stride = 1;
    bool exists = true;
    for (int axis = 0; axis < 5 && rest != 0; ++axis) {
      const u32 position = rest % copy.walked_extents[axis];
      rest /= copy.walked_extents[axis];
      exists = exists && position < copy.other_extents[axis];
      counterpart += position * stride;
      stride *= copy.other_extents[axis];
    }
    if (copy.writes_walked) {
      walked[index] = exists ? other[counterpart] : Unit{};
    } else {
      other[counterpart] = walked[index];
    }
  }
}

extern "C" __global__ void corner_copy(const __grid_constant__ CornerCopies all) {
  const CornerCopy& copy = all.copies[blockIdx.y];
  if (copy.unit == 16) copy_corner<Quad>(copy);
  if (copy.unit == 8) copy_corner<u64>(copy);
  if (copy.unit == 4) copy_corner<u32>(copy);
  if (copy.unit == 2) copy_corner<u16>(copy);
  if (copy.unit == 1) copy_corner<u8>(copy);
}
