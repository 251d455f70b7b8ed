#pragma once

#include "plan/backend.h"

namespace outpace::cpu {

// Times a large product, a pass over more memory than most caches hold, and a step of one element.
DeviceLimits measure_limits(const Backend& backend, Precision precision);

}  // namespace outpace::cpu
