#pragma once

#include <vector>

#include "ir/graph.h"

// The definition of each kind of node on dense tensors. `shape` is always the result's.
namespace outpace::reference {

// Axes of extent one in the operands are broadcast.
Tensor map(Op op, const std::vector<Tensor>& operands, DType dtype, const Shape& shape);
Tensor reinterpreted(const Tensor& x, DType dtype);  // of the same width
Tensor float8_numbers(const Tensor& codes);

Tensor gather(const std::vector<Tensor>& inputs, const Gather& gather, const Shape& shape);
Tensor permute(const Tensor& x, const Axes& order);
Tensor slice(const Tensor& x, const Slice& slice, const Shape& shape);
Tensor pad(const Tensor& x, const Tensor& fill, const Pad& pad);
Tensor concat(const std::vector<Tensor>& parts, int axis, const Shape& shape);
Tensor window(const Tensor& x, const Window& window, const Shape& shape);

// These accumulate floats in double precision.
Tensor reduce(const Tensor& x, const Reduce& reduce, const Shape& shape);
Tensor softmax(const Tensor& x, int axis, Attention::Zeroed zeroed = Attention::Zeroed::nothing);
Tensor norm(const Tensor& x, const Norm& norm);
Tensor matmul(const Tensor& left, const Tensor& right);
Tensor packed_matmul(const std::vector<Tensor>& inputs, const PackedWeights& packing);
Tensor conv(const Tensor& x, const Tensor& weights, const Conv& conv, const Shape& shape);
Tensor attention(const std::vector<Tensor>& inputs, const Attention& attention);
Tensor scan(const Tensor& x, const Scan& scan);

Tensor sort(const Tensor& x, const Sort& sort, const Shape& shape);
Tensor scatter(const Tensor& data, const Tensor& rows, const Tensor& updates, const Scatter& scatter);
Tensor suppress(const std::vector<Tensor>& inputs, const Shape& shape);
Tensor fourier(const Tensor& x, const Tensor& roots, const Shape& shape);
Tensor recurrence(const std::vector<Tensor>& inputs, const Recurrence& layer, const Shape& shape);
Tensor custom(const std::vector<Tensor>& inputs, const Custom& custom);

}  // namespace outpace::reference
