#include "build/check_samples.h"

#include <algorithm>

#include "base/printable.h"
#include "build/guessed_shapes.h"
#include "build/sample_inputs.h"

namespace outpace {
namespace {

constexpr int64_t kLargeInput = 4096;  // elements
constexpr int64_t kEnoughRows = 128;   // the product of an input's open extents

Axes open_axes(const onnx::ValueInfo& input) {
  Axes axes;
  for (int axis = 0; input.dims && axis < std::ssize(*input.dims); ++axis) {
    if (!(*input.dims)[axis].is_fixed()) axes.push_back(axis);
  }
  return axes;
}

Tensor repeated(const Tensor& tensor, int axis, int64_t times) {
  Shape copies = tensor.shape(), strides = row_major_strides(copies), joined = copies;
  copies.insert(copies.begin() + axis, times);
  strides.insert(strides.begin() + axis, 0);
  joined[axis] *= times;
  return tensor.gathered(copies, strides, 0).reshaped(joined);
}

}  // namespace

Sample generated_sample(const Engine& engine) {
  const std::vector<InputShapes>& declared = engine.options().shapes;
  if (!declared.empty()) return sample_inputs(engine.source(), declared.front());
  std::string first_obstacle;
  for (const InputShapes& shapes : guessed_shapes(engine.source())) {
    try {
      return sample_inputs(engine.source(), affordable_shapes(engine.source(), shapes));
    } catch (const Error& error) {
      if (first_obstacle.empty()) first_obstacle = in_one_line(error);
    }
  }
  fail(ErrorKind::bad_input, "no inputs could be generated for it, so give samples or shapes. {}",
       first_obstacle);
}

Sample enlarged_if_small(const Sample& sample, const Engine& engine) {
  const Signature& signature = engine.signature();
  const std::vector<Tensor> bound = signature.bind(sample);
  int64_t most_rows = 1;
  for (size_t i = 0; i < bound.size(); ++i) {
    const Axes open = open_axes(signature.inputs()[i]);
    if (!open.empty() && bound[i].size() > kLargeInput) return sample;
    int64_t rows = 1;
    for (const int axis : open) rows *= bound[i].shape()[axis];
    most_rows = std::max(most_rows, rows);
  }
  if (!signature.is_dynamic() || most_rows >= kEnoughRows) return sample;
  Sample larger = signature.bind_overrides(sample);
  InputShapes shapes;
  for (size_t i = 0; i < bound.size(); ++i) {
    const onnx::ValueInfo& input = signature.inputs()[i];
    const Axes open = open_axes(input);
    larger.push_back({input.name, open.empty()
                                      ? bound[i]
                                      : repeated(bound[i], open[0], ceil_div(kEnoughRows, most_rows))});
    shapes[input.name] = larger.back().tensor.shape();
  }
  try {
    sample_inputs(engine.source(), shapes);
    return larger;
  } catch (const Error&) {
    return sample;
  }
}

}  // namespace outpace
