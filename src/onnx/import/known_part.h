#pragma once

#include "onnx/format/source.h"

namespace outpace::onnx {

// The model without its unknown operators. Their results become inputs where the file gives a fixed shape,
// and the nodes that depend on the others are left out too. What the missing nodes read becomes outputs.
Source known_part(Source source);

}  // namespace outpace::onnx
