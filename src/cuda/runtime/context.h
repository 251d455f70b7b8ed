#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cuda/runtime/image.h"
#include "cuda/runtime/staging.h"
#include "cuda/runtime/workspace.h"

namespace outpace::cuda {

class CudaContext : public Context {
 public:
  // The image's context must be current.
  CudaContext(std::shared_ptr<const Image> image, std::shared_ptr<CudaWorkspace> workspace);
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;
  ~CudaContext() override;

  RunTiming run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) override;
  void enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs,
               Queue& queue) override;
  std::shared_ptr<FaultRecord> fault_record() const override { return faults_; }
  std::vector<double> time_compute(int runs) override;
  double time_pipeline(int runs) override;
  std::vector<double> time_steps(int runs) override;

  const DeviceGraph& graph() const { return main_.graph; }
  const std::shared_ptr<CudaWorkspace>& workspace() const { return workspace_; }

 private:
  // The launches for one place of the inputs and outputs.
  struct Lane {
    CUdeviceptr inputs = 0, outputs = 0;
    Commands library_calls;  // whose plans must outlive the graph
    DeviceGraph graph;
  };

  int64_t port_bytes() const { return inputs_.bytes() + outputs_.bytes(); }
  void follow_workspace();
  Lane make_lane(CUdeviceptr ports) const;
  std::vector<Commands> commands_for(const Lane& lane) const;
  Locator locator(int step, const Lane& lane) const;
  void warm_up(int step, const Commands& commands) const;

  std::shared_ptr<const Image> image_;
  std::shared_ptr<CudaWorkspace> workspace_;
  Stream stream_;
  Event started_, copied_in_, computed_, copied_out_;
  Staging inputs_, outputs_;
  std::shared_ptr<FaultRecord> faults_;
  CUdeviceptr arena_ = 0;
  Lane main_;
  std::optional<Lane> second_;  // for time_pipeline; it shares the arena, since computing is serial
  DeviceMemory second_ports_;
};

}  // namespace outpace::cuda
