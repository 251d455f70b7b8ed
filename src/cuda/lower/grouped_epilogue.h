#pragma once

#include "cuda/lower/tactic_writer.h"

namespace outpace::cuda {

// Adds the step's epilogue after a library's grouped convolution, which may have let NaN cross the groups.
// The views are that call's: dense, channels-last and of one type.
void add_grouped_epilogue(TacticWriter& tactic, const View& input, const View& weights, const View& sums);

}  // namespace outpace::cuda
