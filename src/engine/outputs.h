#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/signature.h"
#include "plan/backend.h"

namespace outpace {

// Provides the memory of output `port`, once its shape is known.
using OutputAllocator = std::function<std::shared_ptr<std::byte>(int port, const TensorInfo& output)>;

// Uninitialized tensors for Context::run.
std::vector<Tensor> allocate_outputs(const Plan& plan);

std::vector<NamedTensor> named_outputs(const onnx::Source& source, const std::vector<Tensor>& outputs);

}  // namespace outpace
