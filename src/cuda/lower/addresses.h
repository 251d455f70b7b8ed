#pragma once

#include <variant>

#include "cuda/lower/tactic.h"

namespace outpace::cuda {

// Calls `visit` with each address that the launches use. `AnyTactic` is Tactic, const or not.
template <typename AnyTactic, typename Visit>
void for_each_address(AnyTactic& tactic, const Visit& visit) {
  const auto visit_call = [&](auto& call, auto& first, auto& second) {
    for (auto* tensor : {&first, &second, &call.output}) visit(tensor->address);
    if (call.bias) visit(call.bias->address);
    if (call.residual) visit(call.residual->address);
    if (call.workspace_bytes > 0) visit(call.workspace);
  };
  for (auto& launch : tactic.launches) {
    if (auto* conv = std::get_if<CudnnConv>(&launch)) {
      visit_call(*conv, conv->input, conv->weights);
    } else if (auto* product = std::get_if<CublasMatmul>(&launch)) {
      visit_call(*product, product->left, product->right);
    } else if (auto* custom = std::get_if<CustomLaunch>(&launch)) {
      for (auto& address : custom->inputs) visit(address);
      for (auto& address : custom->results) visit(address);
    } else {
      for (auto& argument : std::get<KernelLaunch>(launch).arguments) {
        if (auto* map = std::get_if<TensorMap>(&argument)) visit(map->address);
        if (auto* address = std::get_if<Address>(&argument)) visit(*address);
      }
    }
  }
}

}  // namespace outpace::cuda
