#include "build/quantize/layers.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/compare.h"
#include "build/probes.h"
#include "simplify/node_traits.h"

namespace outpace {
namespace {

using onnx::simplify::attribute_or;
using onnx::simplify::integer_or;
using onnx::simplify::is_op;

// Narrower layers leave most of a tile idle at any precision. An image's few channels are deepened for bytes.
bool suits_kernels(const onnx::SourceNode& node, const Layer& layer, Quantization type) {
  constexpr int64_t kFewestChannels = 16, kImageChannels = 4;
  const int64_t groups = integer_or(node, "group", 1);
  const bool is_conv = node.op_type == "Conv";
  const int64_t channels = is_conv ? layer.weights.shape()[1] : layer.depth();
  const size_t rank = layer.weights.shape().size();
  if (groups < 1 || layer.filters() / groups < kFewestChannels) return false;
  if (type == Quantization::fp8) return groups == 1 && channels >= kFewestChannels;
  if (groups > 1) return channels % kFewestChannels == 0;
  return channels >= kFewestChannels || (rank == 4 && channels <= kImageChannels);
}

bool absorb(LayerGroup& group, const LayerGroup& other) {
  const auto is_shared = [&](const std::string& name) { return group.tensors.contains(name); };
  if (group.of_products != other.of_products || std::ranges::none_of(other.tensors, is_shared)) return false;
  group.layers.insert(group.layers.begin(), other.layers.begin(), other.layers.end());
  group.tensors.insert(other.tensors.begin(), other.tensors.end());
  group.is_padded = group.is_padded || other.is_padded;
  return true;
}

// A convolution's result that waits in memory for a later layer's, as a shortcut does, is stored as bytes
// too.
void add_stored_results(const onnx::Source& source, std::vector<LayerGroup>& groups) {
  std::map<std::string, int> depths;  // the most layers on a path to each tensor
  std::map<std::string, std::vector<const onnx::SourceNode*>> readers;
  for (const onnx::SourceNode* node : computing_nodes(source)) {
    int depth = 0;
    for (const std::string& name : node->inputs) {
      depth = std::max(depth, depths[name]);
      readers[name].push_back(node);
    }
    for (const std::string& name : node->outputs) depths[name] = depth + (is_op(node, {"Conv"}) ? 1 : 0);
  }
  std::set<std::string> quantized;
  for (const LayerGroup& group : groups) quantized.insert(group.tensors.begin(), group.tensors.end());
  std::vector<LayerGroup> results;
  for (const LayerGroup& group : groups) {
    for (const Layer& layer : group.of_products ? std::vector<Layer>() : group.layers) {
      const std::string& name = source.graph.nodes[layer.node].outputs[0];
      if (readers[name].size() != 1 || quantized.contains(name) || !is_op(readers[name][0], {"Add"}))
        continue;
      const auto is_later = [&](const std::string& other) { return depths[other] > depths[name]; };
      if (std::ranges::any_of(readers[name][0]->inputs, is_later))
        results.push_back({.dtype = group.dtype, .tensors = {name}});
    }
  }
  groups.insert(groups.end(), results.begin(), results.end());
}

}  // namespace

bool only_picks(const onnx::SourceNode& node) {
  if (is_op(&node, {"Resize"}))
    return attribute_or<std::string>(node, "mode", "nearest") == "nearest" &&
           attribute_or<std::string>(node, "coordinate_transformation_mode", "") != "tf_crop_and_resize";
  return is_op(&node, {"Concat", "Slice", "Split"}) ||
         (is_op(&node, {"MaxPool"}) && node.outputs.size() == 1);
}

std::vector<Layer> layers_in(const onnx::Source& source, const Float32Nodes& kept) {
  std::map<std::string, Tensor> constants;
  for (const onnx::StoredTensor& stored : source.graph.initializers)
    constants.emplace(stored.name, stored.data);
  for (const onnx::ValueInfo& input : source.graph.inputs) constants.erase(input.name);
  std::vector<Layer> layers;
  for (const onnx::SourceNode* node : computing_nodes(source)) {
    if (!is_op(node, {"Conv", "Gemm", "MatMul"}) || integer_or(*node, "transA", 0) != 0 ||
        kept.is_pinned(onnx::display_name(*node)))
      continue;
    const auto weights = constants.find(onnx::simplify::input_name(*node, 1));
    if (weights == constants.end()) continue;
    const Tensor& tensor = weights->second;
    const bool is_conv = node->op_type == "Conv";
    if (!is_float(tensor.dtype()) || tensor.dtype() == DType::f64 || tensor.size() == 0 ||
        (is_conv ? tensor.shape().size() < 3 : tensor.shape().size() != 2) || !is_finite(tensor))
      continue;
    layers.push_back({static_cast<int>(node - source.graph.nodes.data()), tensor,
                      is_conv || integer_or(*node, "transB", 0) != 0 ? 0 : 1});
  }
  return layers;
}

std::vector<LayerGroup> groups_in(const onnx::Source& source, const std::vector<Layer>& layers,
                                  Quantization type) {
  std::map<std::string, const onnx::SourceNode*> pickers;
  for (const onnx::SourceNode* node : computing_nodes(source)) {
    for (const std::string& name : node->outputs) {
      if (type == Quantization::int8 && only_picks(*node)) pickers[name] = node;
    }
  }
  std::vector<LayerGroup> groups;
  for (const Layer& layer : layers) {
    const onnx::SourceNode& node = source.graph.nodes[layer.node];
    if (!suits_kernels(node, layer, type)) continue;
    LayerGroup group{
        .layers = {layer}, .dtype = layer.weights.dtype(), .of_products = node.op_type != "Conv"};
    group.is_padded = !group.of_products && layer.depth() > layer.weights.shape()[1];
    for (std::vector<std::string> pending = {node.inputs[0]}; !pending.empty();) {
      const std::string name = std::move(pending.back());
      pending.pop_back();
      const auto picker = pickers.find(name);
      if (!group.tensors.insert(name).second || group.of_products || picker == pickers.end()) continue;
      const std::vector<std::string>& inputs = picker->second->inputs;
      pending.insert(pending.end(), inputs.begin(),
                     picker->second->op_type == "Concat" ? inputs.end() : inputs.begin() + 1);
    }
    std::erase_if(groups, [&](const LayerGroup& other) { return absorb(group, other); });
    groups.push_back(std::move(group));
  }
  if (type == Quantization::int8) add_stored_results(source, groups);
  for (LayerGroup& group : groups) {
    std::ranges::copy_if(group.tensors, std::back_inserter(group.sources), [&](const std::string& name) {
      return group.of_products || !pickers.contains(name);
    });
  }
  return groups;
}

}  // namespace outpace
