#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/options.h"
#include "onnx/format/source.h"

namespace outpace {

// A convolution or a product with constant float weights.
struct Layer {
  int node;  // in the main graph
  Tensor weights;
  int filter_axis;

  int64_t filters() const { return weights.shape()[filter_axis]; }
  int64_t depth() const { return weights.size() / filters(); }
};

std::vector<Layer> layers_in(const onnx::Source& source, const Float32Nodes& kept);

// Layers that are quantized or left wide together, because their inputs share one range.
struct LayerGroup {
  std::vector<Layer> layers;  // none for a convolution's result that only other steps read
  DType dtype;
  // The layers' inputs, and what those are only picked from, as by a pool or a concatenation.
  std::set<std::string> tensors;
  std::vector<std::string> sources;  // those of them that are picked from no other
  bool of_products = false;          // and not of convolutions. It then has one tensor
  bool is_padded = false;
};

// Of the layers that 8-bit kernels suit, in a simplified model.
std::vector<LayerGroup> groups_in(const onnx::Source& source, const std::vector<Layer>& layers,
                                  Quantization type);

// Whether each element of the node's results is one of its data's.
bool only_picks(const onnx::SourceNode& node);

}  // namespace outpace
