#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cuda/device/image.h"
#include "cuda/device/launcher.h"
#include "cuda/device/staging.h"

namespace outpace::cuda {

class CudaContext : public Context {
 public:
  // The image's context must be current.
  CudaContext(std::shared_ptr<const Image> image, std::unique_ptr<Launcher> launcher);

  RunTiming run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) override;
  void enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs,
               Queue& queue) override;
  std::vector<double> time_compute(int runs) override;
  double time_pipeline(int runs) override;
  std::vector<double> time_steps(int runs) override;

  const DeviceGraph& graph() const { return main_.graph; }

 private:
  // Device memory for inputs and outputs, with the launches that use it.
  struct Lane {
    DeviceMemory inputs, outputs;
    std::vector<Commands> steps;
    DeviceGraph graph;
  };

  Lane make_lane();
  Locator locator(int step, const Lane& lane) const;
  void warm_up(int step, const Commands& commands) const;

  std::shared_ptr<const Image> image_;
  std::unique_ptr<Launcher> launcher_;
  Stream stream_;
  Event started_, copied_in_, computed_, copied_out_;
  Event released_{Event::Use::ordering};  // by the last `enqueue`, on whichever stream
  Staging inputs_, outputs_;
  DeviceMemory arena_;
  Lane main_;
  std::optional<Lane> second_;  // for time_pipeline; it shares the arena, since computing is serial
};

}  // namespace outpace::cuda
