#pragma once

#include <outpace/outpace.h>

#include <memory>
#include <span>
#include <vector>

#include "api/tensors.h"
#include "engine/execution_context.h"

namespace outpace::api {

// An output as the caller sees it.
struct Result {
  outpace_tensor tensor{};  // without its shape
  Shape shape;
  std::shared_ptr<std::byte> owned;  // unless the memory is the caller's
};

struct Allocator {
  outpace_allocator function = nullptr;
  void* user = nullptr;
};

// One run on the caller's tensors, wherever they are and however they are laid out.
class Call {
 public:
  // `outputs` is empty, or has one for each of the model's.
  Call(const Engine& engine, std::span<const outpace_tensor> inputs, std::span<const outpace_tensor> outputs,
       Allocator allocator, const State& state);

  bool touches_gpu() const;

  // If nothing touches the GPU, this is the fastest way through an engine that is on one.
  std::vector<Result> run_from_host(ExecutionContext& context);
  std::vector<Result> enqueue(ExecutionContext& context, Queue& queue);

 private:
  outpace_memory memory_of_output(size_t port) const;
  void check_memory(outpace_memory memory, std::string_view role, std::string_view name) const;
  void check_given_outputs() const;
  std::vector<NamedTensor> host_inputs() const;
  std::vector<std::optional<DeviceTensor>> inputs_in(Queue& queue) const;
  DeviceTensor input_on_gpu(const CallerTensor& input, Queue& queue) const;
  // Its data is the caller's, the allocator's, or null.
  Result place_output(size_t port, DType dtype, const Shape& shape) const;

  const Engine& engine_;
  const std::vector<onnx::ValueInfo>& output_ports_;
  std::vector<size_t> overridden_;  // positions among the overridable inputs
  const State& state_;
  std::vector<CallerTensor> inputs_;  // with those last, and without those that are left to the state
  std::vector<size_t> places_;        // of each, among all of the call's
  std::span<const outpace_tensor> outputs_;
  Allocator allocator_;
  bool any_input_on_gpu_ = false;
};

// The outputs for inputs of these shapes, without data.
std::vector<Result> infer_outputs(const Engine& engine, std::span<const outpace_tensor> inputs);

Result copy_of_state(const Engine& engine, const State& state, const std::string& input, Queue& queue);

}  // namespace outpace::api
