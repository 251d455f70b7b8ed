#pragma once

#include "engine/engine.h"

// Where an engine rounds float32 to TF32.
namespace outpace {

// Whether tensor cores may take the step's float32 operands, and so round them, at any precision but fp32.
bool rounds_to_tf32(const Plan& plan, const Step& step);

// Whether any run of the engine may have such a step. It plans nothing.
bool may_round_to_tf32(const Engine& engine);

}  // namespace outpace
