#pragma once

#include "simplify/editor.h"

namespace outpace::onnx::simplify {

// Whether the value may reach an operator, such as Floor or Log, that turns a change in its last bits into
// another result altogether. The search ends at products and norms, which round in an order of their own.
bool is_sensitive(const Editor& editor, const std::string& value);

}  // namespace outpace::onnx::simplify
