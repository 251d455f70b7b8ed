#pragma once

#include <random>
#include "engine/bucketing.h"

namespace outpace {

// With every input named and checked. One that the range leaves out must have a shape that follows from the
// others.
ShapeRange completed(const ShapeRange& range, const onnx::Source& source, const Signature& signature);

// A call for each combination of buckets in a completed range, the largest last, or else the `most` first.
// Axes vary together if they have one name, or the same place and ends in different inputs.
std::vector<onnx::Padding> buckets_in(const ShapeRange& range, const Bucketing& bucketing,
                                      const Signature& signature, DeviceKind device, Declared declared,
                                      size_t most);

// Shapes within a completed range, whose extents are multiples of `multiple` unless the range is too narrow.
InputShapes drawn_from(const ShapeRange& range, const Signature& signature, int64_t multiple,
                       std::mt19937_64& random);

}  // namespace outpace
