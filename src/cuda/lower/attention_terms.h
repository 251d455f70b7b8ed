#pragma once

#include <string>

#include "cuda/lower/tactic_writer.h"

namespace outpace::cuda {

// Attention's prologue as the struct `Prologue` of kernels/attention.cuh.
struct PrologueCode {
  std::string definition, instance;
};

// The struct may use the kernel's parameters from `first_parameter` on.
PrologueCode emit_bias(const Step& step, int tile_keys, int lanes, size_t first_parameter,
                       KernelWriter& kernel);

// Launches the search for the peaks that kernels/attention_walk.cuh needs, and returns where they are.
BufferId add_peaks(TacticWriter& tactic, const DeviceSpec& device);

}  // namespace outpace::cuda
