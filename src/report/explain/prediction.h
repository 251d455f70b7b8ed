#pragma once

#include "report/explain/explanation.h"

namespace outpace {

// The time of another plan of the same model, from the step times that `explanation` holds for `measured`.
// A step that both have keeps its time, and an anchor with another epilogue pays for the change in its
// traffic. Any other is as far from its limit as the measured anchor of its node, or else steps of its class.
double predict_ms(const Plan& other, const Plan& measured, const Explanation& explanation);

}  // namespace outpace
