#include <algorithm>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/narrow.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

Bindings identity(const OpNode& node) { return {node.binding(0)}; }

Value shape_of(const OpNode& node) {
  const Value x = numbers_of(node.binding(0));
  const auto bound = [&](int64_t axis) {
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const int first = bound(node.integer("start", 0));
  const int end = bound(node.integer("end", x.rank()));
  return integer_vector(node.builder(), extents_between(x, first, std::max(first, end)));
}

Value element_total(const OpNode& node) {
  return node.builder().constant(
      Tensor::of_integers({}, {element_count(numbers_of(node.binding(0)).shape())}));
}

Value reshape_as_told(const OpNode& node, Value x) {
  const bool zero_copies = !node.flag("allowzero");
  Shape shape = node.known_integers(1);
  // An extent that is copied has no say in the one that is inferred, even if it is zero.
  Shape held = x.shape(), given = shape;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 0 || !zero_copies) continue;
    shape[axis] = x.extent(axis);
    held[axis] = given[axis] = 1;
  }
  if (const auto open = std::find(shape.begin(), shape.end(), -1); open != shape.end()) {
    given[open - shape.begin()] = 1;
    const int64_t rest = element_count(given);
    require(rest != 0 && element_count(held) % rest == 0, "the input does not fit the shape {}",
            outpace::to_string(shape));
    *open = element_count(held) / rest;
  }
  return reshape(x, shape);
}

Value flatten(const OpNode& node, Value x) {
  const int64_t axis = node.integer("axis", 1);
  return as_matrix(x, axis == x.rank() ? x.rank() : resolve_axis(axis, x.rank()));
}

Value squeeze(const OpNode& node, Value x) {
  const Shape axes = node.moved_integers("axes", 13, 1).value_or(Shape{});
  if (!axes.empty()) return drop_axes(x, resolve_axes(axes, x.rank()));
  Shape shape = x.shape();
  std::erase(shape, 1);
  return reshape(x, shape);
}

Value unsqueeze(const OpNode& node, Value x) {
  const std::optional<Shape> given = node.moved_integers("axes", 13, 1);
  if (!given) fail(ErrorKind::invalid_model, "the axes are missing");
  Shape shape = x.shape();
  Axes axes = resolve_axes(*given, static_cast<int>(shape.size() + given->size()));
  std::sort(axes.begin(), axes.end());
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value transpose(const OpNode& node, Value x) {
  Shape reversed;
  for (int axis = x.rank() - 1; axis >= 0; --axis) reversed.push_back(axis);
  return permute(x, resolve_axes(node.integers("perm", reversed), x.rank()));
}

Value expand(const OpNode& node) {
  return broadcast(node.input(0), broadcast_shapes(node.input(0).shape(), node.known_integers(1)));
}

Value tile(const OpNode& node) {
  const Value x = node.input(0);
  const Shape repeats = node.known_integers(1);
  require(repeats.size() == x.rank(), "it needs one repeat count for each axis");
  Shape single;
  Shape repeated;
  Shape merged;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] != 1) {
      single.push_back(1);
      repeated.push_back(repeats[axis]);
    }
    single.push_back(x.extent(axis));
    repeated.push_back(x.extent(axis));
    merged.push_back(element_count({repeats[axis], x.extent(axis)}));
  }
  return reshape(broadcast(reshape(x, single), repeated), merged);
}

int64_t block_size(const OpNode& node) {
  require_rank(node.input(0), 4, "the input");
  const int64_t block = node.required<int64_t>("blocksize");
  require(block > 0, "the block size must be positive");
  return block;
}

bool channels_are_innermost(const OpNode& node) { return node.choice("mode", {"DCR", "CRD"}) == "DCR"; }

Value depth_to_space(const OpNode& node) {
  const int64_t block = block_size(node);
  const Value x = node.input(0);
  const Shape in = x.shape();
  const int64_t channels = in[1] / block / block;
  const Value blocks =
      channels_are_innermost(node)
          ? permute(reshape(x, {in[0], block, block, channels, in[2], in[3]}), {0, 3, 4, 1, 5, 2})
          : permute(reshape(x, {in[0], channels, block, block, in[2], in[3]}), {0, 1, 4, 2, 5, 3});
  return reshape(blocks, {in[0], channels, in[2] * block, in[3] * block});
}

Value space_to_depth(const OpNode& node) {
  const int64_t block = block_size(node);
  const Shape in = node.input(0).shape();
  const int64_t rows = in[2] / block;
  const int64_t columns = in[3] / block;
  const Value blocks = reshape(node.input(0), {in[0], in[1], rows, block, columns, block});
  const Axes order = channels_are_innermost(node) ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return reshape(permute(blocks, order), {in[0], in[1] * block * block, rows, columns});
}

}  // namespace

OpTable shape_ops() {
  return {
      {"DepthToSpace", depth_to_space},
      {"Expand", expand},
      {"Flatten", moving<flatten>},
      {"Identity", identity},
      {"Reshape", moving<reshape_as_told>},
      {"Shape", shape_of},
      {"Size", element_total},
      {"SpaceToDepth", space_to_depth},
      {"Squeeze", moving<squeeze>},
      {"Tile", tile},
      {"Transpose", moving<transpose>},
      {"Unsqueeze", moving<unsqueeze>},
  };
}

}  // namespace outpace::onnx
