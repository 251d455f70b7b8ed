#include "engine/shape_ranges.h"

#include <set>

#include "engine/segment_store.h"
#include "onnx/import/importer.h"

namespace outpace {
namespace {

// Axes that vary together.
struct Variable {
  int64_t lowest, highest;
  std::string name;
  std::vector<std::pair<std::string, size_t>> axes;  // inputs, and an axis of each

  void set(InputShapes& shapes, int64_t size) const {
    for (const auto& [input, axis] : axes) shapes[input][axis] = size;
  }

  // Of buckets that are as fine as any.
  Shape tops_of_buckets() const {
    constexpr onnx::Ladder kFinest = {1, 8};
    constexpr int64_t kLargest = int64_t{1} << 24;
    Shape tops = {lowest};
    while (tops.back() < std::min(highest, kLargest))
      tops.push_back(std::min(kFinest.bucket_of(tops.back() + 1).highest, highest));
    return tops;
  }
};

std::vector<Variable> variables_of(const ShapeRange& range, const Signature& signature) {
  std::vector<Variable> variables;
  for (const onnx::ValueInfo& input : signature.inputs()) {
    const Shape &lowest = range.lowest.at(input.name), &highest = range.highest.at(input.name);
    for (size_t axis = 0; axis < lowest.size(); ++axis) {
      if (lowest[axis] == highest[axis]) continue;
      const std::string name = input.dims ? (*input.dims)[axis].symbol : "";
      auto same = std::ranges::find_if(variables, [&](const Variable& other) {
        return other.lowest == lowest[axis] && other.highest == highest[axis] &&
               ((!name.empty() && other.name == name) || other.axes[0].second == axis);
      });
      if (same == variables.end()) same = variables.insert(same, {lowest[axis], highest[axis], name});
      same->axes.emplace_back(input.name, axis);
    }
  }
  return variables;
}

}  // namespace

ShapeRange completed(const ShapeRange& range, const onnx::Source& source, const Signature& signature) {
  return {onnx::resolve_shapes(source, signature.checked(range.lowest)),
          onnx::resolve_shapes(source, signature.checked(range.highest))};
}

std::vector<onnx::Padding> buckets_in(const ShapeRange& range, const Bucketing& bucketing,
                                      const Signature& signature, DeviceKind device, Declared declared,
                                      size_t most) {
  const auto call_for = [&](const InputShapes& shapes) {
    return bucketing.call_for(shapes, device, declared);
  };
  const std::vector<Variable> variables = variables_of(range, signature);
  // A size is worth trying if it changes a bucket, with the other axes at either end.
  std::vector<Shape> sizes(variables.size());
  for (size_t index = 0; index < variables.size(); ++index) {
    std::set<Path> seen;
    for (const int64_t size : variables[index].tops_of_buckets()) {
      bool is_new = false;
      for (InputShapes shapes : {range.lowest, range.highest}) {
        variables[index].set(shapes, size);
        if (const std::optional<PaddedCall> call = call_for(shapes))
          is_new = seen.insert(first_path(call->padding)).second || is_new;
      }
      if (is_new) sizes[index].push_back(size);
    }
    if (sizes[index].empty()) return {};
  }
  std::vector<onnx::Padding> paddings;
  std::set<Path> seen;
  InputShapes shapes = range.lowest;
  for (size_t combination = 0; paddings.size() < most; ++combination) {
    size_t rest = combination;
    for (size_t index = 0; index < variables.size(); rest /= sizes[index++].size())
      variables[index].set(shapes, sizes[index][rest % sizes[index].size()]);
    if (rest > 0) break;
    const std::optional<PaddedCall> call = call_for(shapes);
    if (call && seen.insert(first_path(call->padding)).second) paddings.push_back(call->padding);
  }
  return paddings;
}

InputShapes drawn_from(const ShapeRange& range, const Signature& signature, int64_t multiple,
                       std::mt19937_64& random) {
  InputShapes shapes = range.lowest;
  for (const Variable& variable : variables_of(range, signature)) {
    const int64_t size = std::uniform_int_distribution(variable.lowest, variable.highest)(random);
    variable.set(shapes, 2 * multiple > variable.highest - variable.lowest
                             ? size
                             : std::min(round_up(size, multiple), variable.highest));
  }
  return shapes;
}

}  // namespace outpace
