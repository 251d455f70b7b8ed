#include "base/strided.h"

#include <cstring>

namespace outpace {
namespace {

constexpr int64_t kTile = 32;

struct Copy {
  std::byte* target;
  Shape target_strides;
  const std::byte* source;
  Shape source_strides;
  Shape shape;
  int element_size;

  // The part with coordinates [start, start + count) along `axis`.
  Copy part(int axis, int64_t start, int64_t count) const {
    Copy result = *this;
    result.target += start * target_strides[axis] * element_size;
    result.source += start * source_strides[axis] * element_size;
    result.shape[axis] = count;
    return result;
  }

  // The same copy with `axis` counting tiles, and a new innermost axis within a tile.
  Copy tiled(int axis) const {
    Copy result = *this;
    result.shape[axis] /= kTile;
    result.target_strides[axis] *= kTile;
    result.source_strides[axis] *= kTile;
    result.shape.push_back(kTile);
    result.target_strides.push_back(target_strides[axis]);
    result.source_strides.push_back(source_strides[axis]);
    return result;
  }
};

template <int64_t kSize>
void copy_runs(const Copy& copy) {
  const StridedLoop loop(copy.shape, {copy.target_strides, copy.source_strides});
  const int64_t target_step = loop.step(0) * kSize;
  const int64_t source_step = loop.step(1) * kSize;
  loop.for_each_run([&](const int64_t* offsets, int64_t length) {
    std::byte* target = copy.target + offsets[0] * kSize;
    const std::byte* source = copy.source + offsets[1] * kSize;
    const int64_t to = target_step;  // local copies, which the stores below cannot alias
    const int64_t from = source_step;
    if (to == kSize && from == kSize) {
      std::memcpy(target, source, length * kSize);
    } else {
      for (int64_t i = 0; i < length; ++i) std::memcpy(target + i * to, source + i * from, kSize);
    }
  });
}

void copy_in_order(const Copy& copy) {
  switch (copy.element_size) {
    case 1: return copy_runs<1>(copy);
    case 2: return copy_runs<2>(copy);
    case 4: return copy_runs<4>(copy);
    default: return copy_runs<8>(copy);
  }
}

// The axis that fills a tile and along which an array is contiguous, or -1.
int contiguous_axis(const Shape& shape, const Shape& strides) {
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (strides[axis] == 1 && shape[axis] >= kTile) return axis;
  }
  return -1;
}

}  // namespace

StridedLoop::StridedLoop(const Shape& shape, const std::vector<Shape>& strides)
    : size_(element_count(shape)) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    Shape steps(strides.size());
    bool merges = !extents_.empty();
    for (size_t array = 0; array < strides.size(); ++array) {
      steps[array] = strides[array][axis];
      merges = merges && strides_.back()[array] == steps[array] * shape[axis];
    }
    if (merges) {
      extents_.back() *= shape[axis];
      strides_.back() = std::move(steps);
    } else {
      extents_.push_back(shape[axis]);
      strides_.push_back(std::move(steps));
    }
  }
  if (extents_.empty()) {
    extents_.push_back(1);
    strides_.emplace_back(strides.size(), 1);
  }
}

StridedLoop::Cursor StridedLoop::cursor_at(int64_t position) const {
  Cursor cursor = {Shape(extents_.size()), Shape(strides_.back().size())};
  for (size_t axis = extents_.size(); axis-- > 0; position /= extents_[axis]) {
    cursor.coordinates[axis] = position % extents_[axis];
    for (size_t array = 0; array < cursor.offsets.size(); ++array) {
      cursor.offsets[array] += cursor.coordinates[axis] * strides_[axis][array];
    }
  }
  return cursor;
}

void StridedLoop::next_row(Cursor& cursor) const {
  const auto advance = [&](size_t axis, int64_t distance) {
    cursor.coordinates[axis] += distance;
    for (size_t array = 0; array < cursor.offsets.size(); ++array) {
      cursor.offsets[array] += distance * strides_[axis][array];
    }
  };
  size_t axis = extents_.size() - 1;
  if (cursor.coordinates[axis] != 0) advance(axis, -cursor.coordinates[axis]);
  while (axis-- > 0) {
    if (cursor.coordinates[axis] + 1 < extents_[axis]) return advance(axis, 1);
    advance(axis, -cursor.coordinates[axis]);
  }
}

void copy_strided(std::byte* target, const Shape& target_strides, const std::byte* source,
                  const Shape& source_strides, const Shape& shape, int element_size) {
  const Copy copy = {target, target_strides, source, source_strides, shape, element_size};
  const int read_axis = contiguous_axis(shape, source_strides);
  const int write_axis = contiguous_axis(shape, target_strides);
  if (read_axis < 0 || write_axis < 0 || read_axis == write_axis) return copy_in_order(copy);

  // A transposition goes by square tiles, so that both sides use whole cache lines.
  const int64_t rows = shape[read_axis] / kTile * kTile;
  const int64_t columns = shape[write_axis] / kTile * kTile;
  const Copy whole_rows = copy.part(read_axis, 0, rows);
  copy_in_order(whole_rows.part(write_axis, 0, columns).tiled(read_axis).tiled(write_axis));
  copy_in_order(whole_rows.part(write_axis, columns, shape[write_axis] - columns));
  copy_in_order(copy.part(read_axis, rows, shape[read_axis] - rows));
}

}  // namespace outpace
