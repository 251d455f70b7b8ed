#pragma once

#include <set>
#include <string>

#include "onnx/format/source.h"

// What an engine needs to know about the custom operators that its model uses.
namespace outpace {

std::set<std::string> custom_operator_names(const onnx::Source& source);

bool runs_on_host(const onnx::Source& source);  // false if one has only a CUDA function

// Fails, naming those that are missing, unless the model has the operators that its engine file was built
// with.
void require_custom_operators(const onnx::Source& source, const std::set<std::string>& saved);

}  // namespace outpace
