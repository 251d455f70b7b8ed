#include "build/check_samples.h"

#include <algorithm>
#include <array>

#include "base/printable.h"
#include "base/ranges.h"
#include "build/sample_inputs.h"
#include "onnx/import/importer.h"
#include "onnx/import/trace.h"

namespace outpace {
namespace {

// Open extents to try: one for an input's first axis, and one for the others.
constexpr std::array<int64_t, 2> kGuessedExtents[] = {{2, 64},  {1, 37}, {3, 32}, {1, 224},
                                                      {1, 256}, {2, 2},  {1, 1}};

constexpr double kMostOpenElements = 1 << 16;   // the product of an input's open extents
constexpr double kMostInputElements = 1 << 22;  // and of all its extents
constexpr int64_t kMostTensorElements = 1 << 23;
constexpr int64_t kShortSequence = 7;

constexpr int64_t kLargeInput = 4096;  // elements
constexpr int64_t kEnoughRows = 128;   // the product of an input's open extents

Axes open_axes(const onnx::ValueInfo& input) {
  Axes axes;
  for (int axis = 0; input.dims && axis < std::ssize(*input.dims); ++axis) {
    if (!(*input.dims)[axis].is_fixed()) axes.push_back(axis);
  }
  return axes;
}

bool is_batch_of_sequences(const onnx::ValueInfo& input) {
  const Axes open = open_axes(input);
  return open.size() == 2 && open[0] == 0;
}

// Pointers to the extents of the input's dynamic axes in `shapes`.
std::vector<int64_t*> open_extents(const onnx::ValueInfo& input, InputShapes& shapes) {
  return transformed(open_axes(input), [&](int axis) { return &shapes.at(input.name)[axis]; });
}

// Halves the longest open extents, unless they are within `shortest`, and says whether it did. Equal extents
// stay equal, and long odd ones odd.
bool halve_longest(const onnx::Source& source, InputShapes& shapes, int64_t shortest = 1) {
  std::vector<int64_t*> extents;
  for (const onnx::ValueInfo& input : onnx::declared_inputs(source))
    std::ranges::copy(open_extents(input, shapes), std::back_inserter(extents));
  int64_t longest = 0;
  for (const int64_t* extent : extents) longest = std::max(longest, *extent);
  if (longest <= shortest) return false;
  for (int64_t* extent : extents) {
    if (*extent == longest) *extent = longest / 2 | longest % 2;
  }
  return true;
}

bool has_large_input(const onnx::Source& source, InputShapes& shapes) {
  return std::ranges::any_of(onnx::declared_inputs(source), [&](const onnx::ValueInfo& input) {
    double open = 1, all = 1;
    for (const int64_t* extent : open_extents(input, shapes)) open *= static_cast<double>(*extent);
    if (open == 1) return false;
    for (const int64_t extent : shapes.at(input.name)) all *= static_cast<double>(extent);
    return open > kMostOpenElements || all > kMostInputElements;
  });
}

InputShapes shapes_with(const onnx::Source& source, int64_t first, int64_t other) {
  InputShapes shapes;
  std::map<std::string, int64_t> symbols;
  for (const onnx::ValueInfo& input : onnx::declared_inputs(source)) {
    if (!input.dims) continue;
    Shape& shape = shapes[input.name];
    for (const onnx::Dim& dim : *input.dims) {
      symbols.erase("");
      const int64_t guess = symbols.emplace(dim.symbol, shape.empty() ? first : other).first->second;
      shape.push_back(dim.is_fixed() ? dim.extent : guess);
    }
  }
  while (has_large_input(source, shapes)) halve_longest(source, shapes);
  return shapes;
}

int64_t largest_tensor_at(const onnx::Source& source, const InputShapes& shapes) {
  int64_t largest = 0;
  for (const Node& node : onnx::import_until_read(source, Signature(source).checked(shapes)).nodes)
    largest = std::max(largest, element_count(node.shape));
  return largest;
}

bool has_host_sync_at(const onnx::Source& source, const InputShapes& shapes) {
  bool has_sync = false;
  onnx::trace_model(source, Signature(source).checked(shapes), [&](const onnx::ImportedSegment& first) {
    has_sync = !first.wiring.is_last;
    return std::nullopt;
  });
  return has_sync;
}

Tensor repeated(const Tensor& tensor, int axis, int64_t times) {
  Shape copies = tensor.shape(), strides = row_major_strides(copies), joined = copies;
  copies.insert(copies.begin() + axis, times);
  strides.insert(strides.begin() + axis, 0);
  joined[axis] *= times;
  return tensor.gathered(copies, strides, 0).reshaped(joined);
}

}  // namespace

std::vector<InputShapes> guessed_shapes(const onnx::Source& source) {
  std::vector<InputShapes> guesses;
  for (const auto& [first, other] : kGuessedExtents) {
    InputShapes shapes = shapes_with(source, first, other);
    if (std::ranges::count(guesses, shapes) == 0) guesses.push_back(std::move(shapes));
  }
  return guesses;
}

InputShapes affordable_shapes(const onnx::Source& source, InputShapes guess) {
  if (!Signature(source).is_dynamic()) return guess;
  int64_t largest = largest_tensor_at(source, guess);
  for (InputShapes smaller = guess; largest > kMostTensorElements && halve_longest(source, smaller);) {
    try {
      const int64_t then = largest_tensor_at(source, smaller);
      if (then >= largest) break;  // it is a weight
      largest = then;
      guess = smaller;
    } catch (const Error&) {
      break;
    }
  }
  return guess;
}

InputShapes shortened_if_data_dependent(const onnx::Source& source, const InputShapes& guess) {
  InputShapes shorter = guess;
  // A batch and a length. An image of a few pixels would check little.
  const bool takes_sequences = std::ranges::all_of(onnx::declared_inputs(source), [&](const auto& input) {
    return open_extents(input, shorter).size() < (input.dims && input.dims->size() > 3 ? 2 : 3);
  });
  while (takes_sequences && halve_longest(source, shorter, kShortSequence)) continue;
  try {
    return shorter != guess && has_host_sync_at(source, shorter) ? shorter : guess;
  } catch (const Error&) {
    return guess;
  }
}

Sample generated_sample(const Engine& engine) {
  const std::vector<InputShapes>& declared = engine.options().shapes;
  if (!declared.empty()) return sample_inputs(engine.source(), declared.front());
  std::string first_obstacle;
  std::vector<InputShapes> guesses = guessed_shapes(engine.source());
  // One sequence of no round length is what most calls bring, so they can use the check's kernels.
  if (std::ranges::any_of(onnx::declared_inputs(engine.source()), is_batch_of_sequences))
    guesses.insert(guesses.begin(), shapes_with(engine.source(), 1, kEnoughRows + 8));
  for (const InputShapes& shapes : guesses) {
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
