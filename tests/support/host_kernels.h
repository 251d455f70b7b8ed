#pragma once

#include <vector>

#include "cuda/lower/tactic.h"
#include "support/kernel_library.h"

// Runs the CUDA source of kernels on the host.
namespace outpace::testing {

struct HostProgram {
  // A graph lowered for an H100 to Region kernels and routines alone: attention is decomposed, and
  // convolutions and products are plain reductions. `choice` picks among each step's schedules.
  HostProgram(const Graph& graph, Precision precision, int choice, bool dynamic = false,
              RangeChecks checks = {});
  // The same for any GPU, but with mma.sync where it applies.
  HostProgram(const Graph& graph, const cuda::DeviceSpec& device, Precision precision, int choice,
              bool dynamic);

  // Memory starts as NaN, and a write beside a buffer is an error. The buffers of faults follow the outputs.
  std::vector<Tensor> run(const KernelLibrary& library, const std::vector<Tensor>& inputs) const;

  std::shared_ptr<const Plan> plan;  // stays in place, because tactics refer to it
  std::vector<cuda::Tactic> tactics;
  std::vector<std::string> names;  // of the tactics
};

std::vector<const cuda::KernelLaunch*> launches_of(const std::vector<HostProgram>& programs);

}  // namespace outpace::testing
