#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

// Reading an image at coordinates that are computed at run time.
namespace outpace::onnx {

// For each spatial axis of a padded image whose extent varies, that extent.
using LiveExtents = std::vector<std::optional<Value>>;

// One of the positions along an axis that a sample reads.
struct Neighbour {
  Value position;  // a whole number in a float
  std::optional<Value> weight;
  std::optional<Value> inside;  // where false, the element counts as zero
};
using Neighbours = std::vector<Neighbour>;

Neighbours linear_neighbours(Value coordinate);
Neighbours cubic_neighbours(Value coordinate);
Neighbours with_zeros_outside(Neighbours neighbours, Value extent);

// Interpolates over the last axes of `data`. Positions beyond them read the edge.
struct Sampler {
  Value data;
  Axes leading_sources;  // as in Gather, for the other axes
  std::vector<Value> leading_indices;
  Shape shape;

  // The weighted elements at every combination of one neighbour for each axis, combined by `op`.
  Value sample(const std::vector<Neighbours>& axes, Op op = Op::add) const;
  Value corner(const Neighbours& chosen) const;
};

}  // namespace outpace::onnx
