#include "api/call.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/spelling.h"
#include "cuda/driver/interop.h"

namespace outpace::api {
namespace {

std::vector<size_t> overridden_by(const Signature& signature, std::span<const outpace_tensor> inputs) {
  const size_t plain = signature.inputs().size(), overridable = signature.overridable_inputs().size();
  if (inputs.size() != plain && inputs.size() != plain + overridable) {
    fail(ErrorKind::bad_input, "the model takes {} ({}){} and was given {}.", counted(plain, "input"),
         joined(signature.input_names()),
         overridable > 0 ? fmt::format(", or {} with the overridable ones,", plain + overridable) : "",
         inputs.size());
  }
  std::vector<size_t> positions;
  for (size_t port = plain; port < inputs.size(); ++port) {
    if (inputs[port].type != OUTPACE_UNDEFINED) positions.push_back(port - plain);
  }
  return positions;
}

bool is_left_to(const State& state, std::span<const outpace_tensor> inputs, size_t port) {
  return port < inputs.size() && inputs[port].type == OUTPACE_UNDEFINED && state.of_input(port) != nullptr;
}

std::vector<CallerTensor> checked_inputs(const Signature& signature, std::span<const outpace_tensor> inputs,
                                         const std::vector<size_t>& overridden,
                                         const State* state = nullptr) {
  const std::vector<onnx::ValueInfo>& ports = signature.inputs();
  std::vector<CallerTensor> checked;
  checked.reserve(ports.size() + overridden.size());
  const auto add = [&](const outpace_tensor& tensor, const onnx::ValueInfo& port) {
    checked.emplace_back(tensor, "input", port.name).require_compatible(port);
  };
  for (size_t port = 0; port < ports.size(); ++port) {
    if (state == nullptr || !is_left_to(*state, inputs, port)) add(inputs[port], ports[port]);
  }
  for (const size_t position : overridden)
    add(inputs[ports.size() + position], signature.overridable_inputs()[position]);
  return checked;
}

// `output` is dense. A strided input is copied before anything is written.
bool overlap(const CallerTensor& output, const CallerTensor& other) {
  const auto start = reinterpret_cast<uintptr_t>(output.raw.data);
  const auto other_start = reinterpret_cast<uintptr_t>(other.raw.data);
  return other.is_dense() &&
         std::max(start, other_start) < std::min(start + output.byte_size(), other_start + other.byte_size());
}

std::shared_ptr<std::byte> memory_of(Tensor tensor) {
  const auto owner = std::make_shared<Tensor>(std::move(tensor));
  return {owner, owner->bytes()};
}

void adopt(Result& result, std::shared_ptr<std::byte> memory) {
  result.tensor.data = memory.get();
  result.owned = std::move(memory);
}

Result described(const onnx::ValueInfo& port, DType dtype, const Shape& shape, outpace_memory memory) {
  return {.tensor = {.type = type_of(port, dtype), .memory = memory, .rank = shape.size()}, .shape = shape};
}

}  // namespace

Call::Call(const Engine& engine, std::span<const outpace_tensor> inputs,
           std::span<const outpace_tensor> outputs, Allocator allocator, const State& state)
    : engine_(engine),
      output_ports_(engine.source().graph.outputs),
      overridden_(overridden_by(engine.signature(), inputs)),
      state_(state),
      inputs_(checked_inputs(engine.signature(), inputs, overridden_, &state)),
      outputs_(outputs),
      allocator_(allocator) {
  for (size_t port = 0; port < engine.signature().inputs().size() + overridden_.size(); ++port) {
    if (!is_left_to(state, inputs, port)) places_.push_back(port);
  }
  for (const CallerTensor& input : inputs_) {
    input.require_data();
    check_memory(input.raw.memory, input.role, input.name);
    any_input_on_gpu_ = any_input_on_gpu_ || input.raw.memory == OUTPACE_CUDA;
  }
  if (!outputs_.empty()) check_given_outputs();
}

void Call::check_memory(outpace_memory memory, std::string_view role, std::string_view name) const {
  if (memory != OUTPACE_HOST && memory != OUTPACE_CUDA) {
    fail(ErrorKind::bad_input, "{} '{}' is in an unknown kind of memory.", role, name);
  }
  if (memory == OUTPACE_CUDA && engine_.device_kind() != DeviceKind::cuda) {
    fail(ErrorKind::bad_input, "{} '{}' is on a GPU, but the engine runs on the CPU. Move one of them.", role,
         name);
  }
}

void Call::check_given_outputs() const {
  if (outputs_.size() != output_ports_.size()) {
    fail(ErrorKind::bad_input, "the model has {}, not {}. Give all or none.",
         counted(output_ports_.size(), "output"), outputs_.size());
  }
  std::vector<CallerTensor> earlier = inputs_;
  for (size_t port = 0; port < outputs_.size(); ++port) {
    if (state_.of_output(port) != nullptr) continue;
    check_memory(outputs_[port].memory, "output", output_ports_[port].name);
    if (outputs_[port].data == nullptr) continue;
    const CallerTensor output(outputs_[port], "output", output_ports_[port].name);
    if (!output.is_dense() || !output.is_aligned())
      output.refuse("must be dense and aligned to its elements");
    for (const CallerTensor& other : earlier) {
      if (overlap(output, other)) output.refuse(fmt::format("overlaps {} '{}'", other.role, other.name));
    }
    earlier.push_back(output);
  }
}

bool Call::touches_gpu() const {
  return any_input_on_gpu_ || std::ranges::count(outputs_, OUTPACE_CUDA, &outpace_tensor::memory) > 0;
}

outpace_memory Call::memory_of_output(size_t port) const {
  if (!outputs_.empty()) return outputs_[port].memory;
  return any_input_on_gpu_ ? OUTPACE_CUDA : OUTPACE_HOST;
}

std::vector<NamedTensor> Call::host_inputs() const {
  std::vector<NamedTensor> tensors;
  tensors.reserve(inputs_.size());
  for (const CallerTensor& input : inputs_) {
    const bool overrides = tensors.size() >= engine_.signature().inputs().size();
    tensors.push_back({std::string(overrides ? input.name : ""), input.dense_on_host()});
  }
  return tensors;
}

DeviceTensor Call::input_on_gpu(const CallerTensor& input, Queue& queue) const {
  if (!input.is_aligned()) input.refuse("is not aligned to its elements");
  if (input.is_dense()) return {input.dtype, input.shape, input.borrowed()};
  DeviceTensor dense{input.dtype, input.shape, queue.allocate(input.byte_size())};
  cuda::copy_strided(cuda::ordinal_of(engine_.backend()), queue.stream(), dense, input.raw.data,
                     input.strides());
  return dense;
}

// Types are converted only if all inputs are on the host.
std::vector<std::optional<DeviceTensor>> Call::inputs_in(Queue& queue) const {
  const auto from_host = [&](const Tensor& tensor) -> DeviceTensor {
    if (engine_.device_kind() == DeviceKind::cpu) return {tensor.dtype(), tensor.shape(), memory_of(tensor)};
    DeviceTensor uploaded{tensor.dtype(), tensor.shape(), queue.allocate(tensor.byte_size())};
    queue.copy(uploaded.data.get(), tensor.bytes(), tensor.byte_size());
    return uploaded;
  };
  const Signature& signature = engine_.signature();
  const size_t plain = signature.inputs().size();
  std::vector<std::optional<DeviceTensor>> tensors(plain + overridden_.size());
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const CallerTensor& input = inputs_[index];
    const size_t place = places_[index];
    const onnx::ValueInfo& port = place < plain ? signature.inputs()[place]
                                                : signature.overridable_inputs()[overridden_[place - plain]];
    if (input.raw.memory != OUTPACE_HOST) {
      tensors[place] = input_on_gpu(input, queue);
    } else {
      tensors[place] =
          from_host(any_input_on_gpu_ ? input.dense_on_host() : bound_to(port, {"", input.dense_on_host()}));
    }
  }
  return tensors;
}

Result Call::place_output(size_t port, DType dtype, const Shape& shape) const {
  const onnx::ValueInfo& info = output_ports_[port];
  Result result = described(info, dtype, shape, memory_of_output(port));
  if (!outputs_.empty() && outputs_[port].data != nullptr) {
    const CallerTensor output(outputs_[port], "output", info.name);
    if (output.raw.type != result.tensor.type || output.shape != shape) {
      const auto type_name = [](outpace_type type) {
        return onnx::name_of(static_cast<onnx::ElementType>(type));
      };
      output.refuse(fmt::format("is {} of shape {}, but the result is {} of shape {}",
                                type_name(output.raw.type), to_string(output.shape),
                                type_name(result.tensor.type), to_string(shape)));
    }
    result.tensor.data = output.raw.data;
  } else if (allocator_.function != nullptr) {
    outpace_tensor wanted = result.tensor;
    wanted.shape = shape.data();
    const int64_t bytes = element_count(shape) * size_of(dtype);
    result.tensor.data = allocator_.function(allocator_.user, port, &wanted, bytes);
    if (result.tensor.data == nullptr && bytes > 0) {
      fail(ErrorKind::device, "the allocator did not provide the {} bytes of output '{}'.", bytes, info.name);
    }
    if (reinterpret_cast<uintptr_t>(result.tensor.data) % size_of(dtype) != 0) {
      fail(ErrorKind::bad_input, "the allocator's memory is not aligned to the elements of '{}'.", info.name);
    }
  }
  return result;
}

std::vector<Result> Call::run_from_host(ExecutionContext& context) {
  std::vector<Result> results;
  for (const NamedTensor& output : context.run(host_inputs())) {
    const Tensor& tensor = output.tensor;
    Result& result = results.emplace_back(place_output(results.size(), tensor.dtype(), tensor.shape()));
    if (result.tensor.data == nullptr) {
      adopt(result, memory_of(tensor));
    } else if (tensor.size() > 0) {
      std::memcpy(result.tensor.data, tensor.bytes(), tensor.byte_size());
    }
  }
  return results;
}

std::vector<Result> Call::enqueue(ExecutionContext& context, Queue& queue) {
  const outpace_memory native = engine_.device_kind() == DeviceKind::cuda ? OUTPACE_CUDA : OUTPACE_HOST;
  std::vector<Result> results(output_ports_.size());
  const auto allocate = [&](int port, const TensorInfo& info) -> std::shared_ptr<std::byte> {
    Result& result = results[port] = place_output(port, info.dtype, info.shape);
    const int64_t bytes = element_count(info.shape) * size_of(info.dtype);
    const bool in_place = result.tensor.memory == native;
    if (result.tensor.data == nullptr && (bytes > 0 || allocator_.function == nullptr)) {
      adopt(result, in_place ? queue.allocate(bytes) : memory_of(Tensor(info.dtype, info.shape)));
    }
    if (!in_place) return queue.allocate(bytes);
    return {result.owned, static_cast<std::byte*>(result.tensor.data)};
  };
  const std::vector<DeviceTensor> outputs =
      context.advance(inputs_in(queue), queue, std::cref(allocate), overridden_);
  for (size_t port = 0; port < outputs.size(); ++port) {
    if (state_.of_output(port) != nullptr)
      results[port] = described(output_ports_[port], outputs[port].dtype, outputs[port].shape, native);
    const outpace_tensor& result = results[port].tensor;
    if (result.memory != native) queue.copy(result.data, outputs[port].data.get(), outputs[port].byte_size());
  }
  return results;
}

std::vector<Result> infer_outputs(const Engine& engine, std::span<const outpace_tensor> inputs) {
  const Signature& signature = engine.signature();
  InputShapes shapes, overrides;
  for (const CallerTensor& input : checked_inputs(signature, inputs, overridden_by(signature, inputs))) {
    const std::string name(input.name);
    (signature.is_overridable(name) ? overrides : shapes)[name] = input.shape;
  }
  shapes = signature.checked(shapes);
  shapes.merge(overrides);
  std::vector<Result> results;
  for (const TensorInfo& output : engine.outputs_for(shapes)) {
    results.push_back(
        described(engine.source().graph.outputs[results.size()], output.dtype, output.shape, OUTPACE_HOST));
  }
  return results;
}

Result copy_of_state(const Engine& engine, const State& state, const std::string& input, Queue& queue) {
  const size_t position = engine.signature().position_of(input);
  const Carried* carried = state.of_input(position);
  if (carried == nullptr || !carried->tensor)
    fail(ErrorKind::bad_input, "the state holds nothing for input '{}'.", input);
  const DeviceTensor dense = carried->dense(queue);
  Result result = described(engine.signature().inputs()[position], dense.dtype, dense.shape, OUTPACE_HOST);
  adopt(result, memory_of(Tensor(dense.dtype, dense.shape)));
  queue.copy(result.tensor.data, dense.data.get(), dense.byte_size());
  queue.finish();
  return result;
}

}  // namespace outpace::api
