#pragma once

#include <outpace/outpace.h>

#include <memory>
#include <string>
#include <vector>

namespace outpace::onnx {
class CustomOperators;
}  // namespace outpace::onnx

// Custom operators from the C API and from plug-ins. A set never changes, so engines and threads share it.
namespace outpace::plugin {

using Operators = std::shared_ptr<const onnx::CustomOperators>;  // null is the empty set

// It takes over the definition's user data, even if it fails.
Operators with_operator(const Operators& operators, const outpace_operator& definition);

Operators with_plugin(const Operators& operators, const std::string& path);
Operators load_plugins(const std::vector<std::string>& paths);

}  // namespace outpace::plugin
