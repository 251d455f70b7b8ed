#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/lower/tactic.h"

// GPUs that can be planned for without having one.
namespace outpace::cuda {

// One common card of each architecture, such as "t4", oldest first.
std::vector<std::string> target_names();

// With both libraries. The name may be in any letter case.
std::optional<DeviceSpec> find_target(std::string_view name);

// Of a model that asks for none: TF32 from Ampere on.
Precision default_precision_of(const DeviceSpec& device);

// What `real` plans with to get the steps, tactics and kernels of `target`. Fails if it cannot run them.
DeviceSpec imitating(const DeviceSpec& target, const DeviceSpec& real);

}  // namespace outpace::cuda
