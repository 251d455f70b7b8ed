#pragma once

#include "cuda/lower/tactic_writer.h"

namespace outpace::cuda {

RecurrenceLimits recurrence_limits_of(const DeviceSpec& device, Precision precision);

// The one launch of the tactic's step, a recurrent layer within those limits.
void add_recurrence(TacticWriter& tactic, const DeviceSpec& device);

}  // namespace outpace::cuda
