#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/strided.h"
#include "reference/kernels.h"

namespace outpace::reference {
namespace {

int64_t dot(const Shape& coordinates, const Shape& strides) {
  return std::inner_product(coordinates.begin(), coordinates.end(), strides.begin(), int64_t{0});
}

// Copies `part` into `whole`, with its first element at `corner`.
void place(const Tensor& part, const Shape& corner, const Tensor& whole) {
  if (part.size() == 0) return;
  const Shape strides = row_major_strides(whole.shape());
  const int element_size = size_of(whole.dtype());
  copy_strided(whole.bytes() + dot(corner, strides) * element_size, strides, part.bytes(),
               row_major_strides(part.shape()), part.shape(), element_size);
}

int64_t coordinate_at(const Tensor& indices, int64_t position, int64_t extent) {
  const int64_t index = indices.get(position).integer;
  return std::clamp<int64_t>(index < 0 ? index + extent : index, 0, extent - 1);
}

}  // namespace

Tensor gather(const std::vector<Tensor>& inputs, const Gather& gather, const Shape& shape) {
  const Tensor& data = inputs[0];
  const Shape data_strides = row_major_strides(data.shape());
  Shape followed_strides(shape.size());
  Axes indexed_axes;
  for (int axis = 0; axis < gather.sources.size(); ++axis) {
    if (gather.sources[axis] == Gather::kIndexed) {
      indexed_axes.push_back(axis);
    } else {
      followed_strides[gather.sources[axis]] += data_strides[axis];
    }
  }
  Tensor result(data.dtype(), shape);
  const int element_size = size_of(data.dtype());
  const StridedLoop loop(shape, {row_major_strides(shape), followed_strides});
  loop.for_each_run([&](const int64_t* offsets, int64_t length) {
    for (int64_t i = 0; i < length; ++i) {
      const int64_t position = offsets[0] + i;
      int64_t offset = offsets[1] + i * loop.step(1);
      for (size_t k = 0; k < indexed_axes.size(); ++k) {
        const int axis = indexed_axes[k];
        offset += coordinate_at(inputs[k + 1], position, data.shape()[axis]) * data_strides[axis];
      }
      std::memcpy(result.bytes() + position * element_size, data.bytes() + offset * element_size,
                  element_size);
    }
  });
  return result;
}

Tensor permute(const Tensor& x, const Axes& order) {
  if (std::is_sorted(order.begin(), order.end())) return x;
  return x.gathered(permuted(x.shape(), order), permuted(row_major_strides(x.shape()), order), 0);
}

Tensor slice(const Tensor& x, const Slice& slice, const Shape& shape) {
  Shape strides = row_major_strides(x.shape());
  const int64_t offset = dot(slice.starts, strides);
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[axis] *= slice.steps[axis];
  return x.gathered(shape, strides, offset);
}

Tensor pad(const Tensor& x, const Tensor& fill, const Pad& pad) {
  Shape shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += pad.before[axis] + pad.after[axis];
  if (shape == x.shape()) return x;
  Tensor result = fill.gathered(shape, Shape(shape.size(), 0), 0);
  place(x, pad.before, result);
  return result;
}

Tensor concat(const std::vector<Tensor>& parts, int axis, const Shape& shape) {
  Tensor result(parts[0].dtype(), shape);
  Shape corner(shape.size());
  for (const Tensor& part : parts) {
    place(part, corner, result);
    corner[axis] += part.shape()[axis];
  }
  return result;
}

Tensor window(const Tensor& x, const Window& window, const Shape& shape) {
  Shape strides = row_major_strides(x.shape());
  const size_t lead = strides.size() - window.taps.size();
  for (size_t axis = 0; axis < window.taps.size(); ++axis) {
    strides.push_back(strides[lead + axis] * window.dilations[axis]);
    strides[lead + axis] *= window.strides[axis];
  }
  return x.gathered(shape, strides, 0);
}

}  // namespace outpace::reference
