#pragma once

#include <array>

#include "cuda/runtime/context.h"

namespace outpace::cuda {

class CudaTimer final : public Timer {
 public:
  // Runs the context once. Its GPU's context must be current.
  CudaTimer(std::unique_ptr<CudaContext> context, std::vector<Tensor> inputs, std::vector<Tensor> outputs);

  RunTiming time_call() override;
  std::vector<double> time_compute(int runs) override;
  double time_pipeline(int runs) override;
  std::vector<double> time_steps(int runs) override;

 private:
  std::unique_ptr<CudaContext> context_;
  const Stream& stream_ = context_->stream_;
  std::vector<Tensor> host_inputs_, host_outputs_;
  std::array<Event, 4> marks_;
  DeviceMemory second_ports_;
  std::optional<CudaContext::Lane>
      second_;  // for time_pipeline; it shares the arena, since computing is serial
};

}  // namespace outpace::cuda
