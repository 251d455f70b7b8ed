#include "passes/slicing.h"

#include "passes/values.h"

namespace outpace::passes {
namespace {

// Evenly spaced positions in a run of axes that is read as one.
struct Progression {
  int64_t start = 0, step = 1, count = 1;
};

std::optional<Progression> flattened(const Box& box, const Shape& extents, const Axes& run) {
  Progression flat;
  int64_t stride = 1;
  for (auto axis = run.rbegin(); axis != run.rend(); stride *= extents[*axis], ++axis) {
    flat.start += box.starts[*axis] * stride;
    if (box.shape[*axis] == 1) continue;
    const int64_t step = box.steps[*axis] * stride;
    if (flat.count == 1) flat.step = step;
    if (step != flat.step * flat.count) return std::nullopt;
    flat.count *= box.shape[*axis];
  }
  return flat;
}

// Writes a progression into the run's axes of `box`: a range of one axis, with whole axes inside it.
bool unflatten(Progression flat, const Shape& extents, const Axes& run, Box& box) {
  for (auto axis = run.rbegin(); axis != run.rend(); ++axis) {
    const int64_t extent = extents[*axis], start = flat.start % extent;
    const int64_t last = start + flat.step * (flat.count - 1);
    flat.start /= extent;
    if (last >= 0 && last < extent) {
      box.starts[*axis] = start;
      box.steps[*axis] = flat.step;
      box.shape[*axis] = flat.count;
      flat.count = 1;
    } else if (start == 0 && flat.step == 1 && flat.count % extent == 0) {
      flat.count /= extent;
    } else {
      return false;
    }
  }
  return true;
}

}  // namespace

Box whole_box(const Shape& shape) { return {Shape(shape.size(), 0), Shape(shape.size(), 1), shape}; }

Box box_of(Value slice) {
  const auto [starts, steps] = attributes_of<Slice>(slice);
  return {starts, steps, slice.shape()};
}

Value sliced(Value x, const Box& box) { return slice(x, box.starts, box.steps, box.shape); }

std::optional<Box> box_before_reshape(const Box& box, const Shape& from, const Shape& to) {
  if (element_count(from) == 0) return std::nullopt;
  Box result = whole_box(from);
  int next_from = 0;
  for (int next_to = 0; next_to < to.size();) {
    // The shortest runs of axes that hold the same elements on both sides.
    Axes from_run, to_run{next_to};
    for (int64_t from_size = 1, to_size = to[next_to++]; from_size != to_size;) {
      if (from_size < to_size) {
        from_run.push_back(next_from);
        from_size *= from[next_from++];
      } else {
        to_run.push_back(next_to);
        to_size *= to[next_to++];
      }
    }
    const std::optional<Progression> flat = flattened(box, to, to_run);
    if (!flat || !unflatten(*flat, from, from_run, result)) return std::nullopt;
  }
  return result;
}

Value map_of_slices(Value map, const Box& box) {
  std::vector<Value> operands = inputs_of(map);
  for (Value& operand : operands) operand = sliced(operand, box);
  return remap(map, operands);
}

}  // namespace outpace::passes
