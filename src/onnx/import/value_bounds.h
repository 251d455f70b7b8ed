#pragma once

#include "ir/builder.h"

namespace outpace::onnx {

// Whether the way in which the integers `x` are computed keeps them from `lowest` to `highest`, as a clip, a
// remainder or a sort does. It looks only at a few nodes, so false proves nothing.
bool is_surely_within(Value x, int64_t lowest, int64_t highest);

}  // namespace outpace::onnx
