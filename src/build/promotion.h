#pragma once

#include <functional>

#include "build/float32_comparison.h"

namespace outpace {

// A few nodes that, kept in float32, cure a model that has `deviation`. It finds none if that is not a matter
// of precision. `on_trial` is called before each build.
Promotions find_promotions(const Float32Comparison& comparison, const Deviation& deviation,
                           const std::function<void()>& on_trial);

}  // namespace outpace
