#pragma once

#include "cuda/lower/planar.h"

namespace outpace::cuda {

// Float32 on tensor cores. With each number split into a high part that TF32 holds and a low rest, x w is
// x_high w_high + x_low w_high + x_high w_low to about 21 bits. So a convolution that must not be rounded
// becomes one over three times the channels.

// Nothing if the step does not keep float32, or has groups.
std::optional<PlanarConv> with_split_operands(const Plan& plan, const Step& step, PlanarConv conv);

// Launches the splitting of the step's input, and returns where the result lies.
BufferId add_split_input(TacticWriter& tactic, const PlanarConv& conv, const DeviceSpec& device);

// The channels are the last axis.
Tensor split_weights(const Tensor& weights);

}  // namespace outpace::cuda
