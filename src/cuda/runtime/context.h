#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "cuda/runtime/image.h"
#include "cuda/runtime/staging.h"
#include "cuda/runtime/workspace.h"

namespace outpace::cuda {

constexpr std::string_view kRunAction =
    "run the model (OUTPACE_LOG=1 tries each step alone, and names one that faults)";

class CudaContext : public Context {
 public:
  // The image's context must be current.
  CudaContext(std::shared_ptr<const Image> image, std::shared_ptr<CudaWorkspace> workspace);
  CudaContext(const CudaContext&) = delete;
  CudaContext& operator=(const CudaContext&) = delete;
  ~CudaContext() override;

  void run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) override;
  void enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs,
               Queue& queue) override;
  void prepare() override;
  std::shared_ptr<FaultRecord> fault_record() const override { return faults_; }

  const DeviceGraph& graph() const { return main_.graph; }
  const std::shared_ptr<CudaWorkspace>& workspace() const { return workspace_; }

 private:
  friend class CudaTimer;

  // The launches for one place of the inputs and outputs.
  struct Lane {
    CUdeviceptr inputs = 0, outputs = 0;
    std::vector<CUdeviceptr> residents;  // for each output, the caller's memory if it grows there, or zero
    Commands library_calls;              // whose plans must outlive the graph
    DeviceGraph graph;
  };

  int64_t port_bytes() const { return inputs_.bytes() + outputs_.bytes(); }
  // Calls `mark` before and after each phase is enqueued: copying in, computing and copying out.
  void run_in_phases(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                     const std::function<void()>& mark);
  int64_t memory_bytes() const {
    return round_up(image_->summary.arena_bytes, kAllocationAlignment) + port_bytes();
  }
  void follow_workspace(std::vector<CUdeviceptr> residents = {});
  Lane make_lane(CUdeviceptr ports, std::vector<CUdeviceptr> residents = {}) const;
  CUdeviceptr address_of_output(int port, const Lane& lane) const;
  void copy_in(std::span<const DeviceTensor> inputs, const Stream& stream) const;
  void copy_out(std::span<const DeviceTensor> outputs, const Stream& stream) const;
  std::vector<Commands> commands_for(const Lane& lane) const;
  Locator locator(int step, const Lane& lane) const;
  void warm_up(int step, const Commands& commands) const;

  std::shared_ptr<const Image> image_;
  std::shared_ptr<CudaWorkspace> workspace_;
  Stream stream_;
  Staging inputs_, outputs_;
  std::shared_ptr<FaultRecord> faults_;
  DeviceMemory counters_;  // unlike the arena, they keep their contents between runs
  CUdeviceptr arena_ = 0;
  Lane main_;
};

}  // namespace outpace::cuda
