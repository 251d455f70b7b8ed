#pragma once

#include <random>
#include <vector>

#include "engine/signature.h"
#include "ir/graph.h"

namespace outpace {

Tensor normal_tensor(DType dtype, Shape shape, double deviation, std::mt19937_64& random);

// Seeded inputs that suit an imported graph, in its order:
// - an integer input that indexes a table is in that table's range, bytes span theirs as pixels do, and any
// other holds zeros and ones;
// - a boolean input, or one with "mask" in its name, holds ones with the last quarter of each row zero;
// - a divisor is from 1 to 2, and a few numbers that multiply larger tensors are near 1;
// - a length, which is compared with positions, is the number of those;
// - any other float input is normal, and positive if its logarithm or root is taken.
std::vector<NamedTensor> sample_inputs(const Graph& graph);
std::vector<NamedTensor> sample_inputs(const onnx::Source& source, const InputShapes& shapes);

std::string shapes_text(const std::vector<NamedTensor>& inputs);  // "1x3x224x224, 1x16"

}  // namespace outpace
