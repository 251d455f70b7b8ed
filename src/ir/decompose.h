#pragma once

#include "ir/builder.h"

namespace outpace {

// The definition of a softmax, norm or attention node in simpler nodes, added to its builder.
// Attention becomes two products and a softmax.
Value decompose(Value value);

}  // namespace outpace
