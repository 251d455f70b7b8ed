#pragma once

#include "plan/plan.h"

namespace outpace::cpu {

// Rounds each weight to one of the two bfloat16 around it, such that the errors of a filter, and those of
// one channel's taps, nearly cancel. Activations after a ReLU share a sign and neighbouring pixels are alike,
// so with the nearest values the errors add up in every output.
// `filters` runs over filters, channels and any axes of taps, in `weights` and in `rounded` alike.
void round_filters(const View& filters, const float* weights, uint16_t* rounded);

}  // namespace outpace::cpu
