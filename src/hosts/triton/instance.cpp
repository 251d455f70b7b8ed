#include "hosts/triton/instance.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "cuda/driver/interop.h"
#include "hosts/triton/config.h"

namespace outpace::triton {

struct Span {
  const void* data;
  int64_t bytes;
  std::optional<int> gpu;
};

struct Input {
  Shape shape;
  std::vector<Span> spans;
};

namespace {

uint64_t now() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

DataType data_type_of(outpace_type type) {
  return TRITONSERVER_StringToDataType(type_name(static_cast<onnx::ElementType>(type)).c_str());
}

std::optional<int> gpu_if(Memory memory, int64_t gpu) {
  return memory == Memory::gpu ? std::optional(static_cast<int>(gpu)) : std::nullopt;
}

// The server has compared its type and shape with the configuration.
Input read_input(RequestHandle* request, const outpace_port& port) {
  InputHandle* handle = nullptr;
  check(TRITONBACKEND_RequestInput(request, port.name, &handle));
  const int64_t* shape = nullptr;
  uint32_t rank = 0, buffers = 0;
  check(TRITONBACKEND_InputProperties(handle, nullptr, nullptr, &shape, &rank, nullptr, &buffers));
  Input input{{shape, shape + rank}};
  int64_t total = 0;
  for (uint32_t index = 0; index < buffers; ++index) {
    const void* data = nullptr;
    uint64_t bytes = 0;
    Memory memory = Memory::host;
    int64_t gpu = 0;
    check(TRITONBACKEND_InputBuffer(handle, index, &data, &bytes, &memory, &gpu));
    if (bytes > 0)
      total += input.spans.emplace_back(Span{data, static_cast<int64_t>(bytes), gpu_if(memory, gpu)}).bytes;
  }
  const auto size = static_cast<int64_t>(outpace_type_size(port.type));
  if (total % size != 0 || total / size != element_count(input.shape))
    fail(ErrorKind::bad_input, "input '{}' has {} bytes, which do not fit its shape.", port.name, total);
  return input;
}

}  // namespace

struct Instance::Request {
  RequestHandle* handle;
  std::vector<Input> inputs;
  int64_t rows = 1;
};

Instance::Instance(InstanceHandle* handle, std::shared_ptr<const outpace_engine> engine, bool is_batched)
    : handle_(handle),
      engine_(std::move(engine)),
      is_batched_(is_batched),
      queue_(engine_->engine->backend().make_queue(std::nullopt)),
      context_(hosts::make_context(*engine_)) {
  if (engine_->engine->device_kind() == DeviceKind::cuda) gpu_ = cuda::ordinal_of(engine_->engine->backend());
}

void Instance::execute(std::span<RequestHandle* const> requests) {
  std::map<std::vector<Shape>, std::vector<Request>> batches;  // by the shapes of one row
  for (RequestHandle* handle : requests) {
    Failure* failure = guarded([&] {
      Request request = read(handle);
      if (!is_batched_) return serve({&request, 1});
      std::vector<Shape> shapes;
      for (const Input& input : request.inputs)
        shapes.emplace_back(input.shape.begin() + 1, input.shape.end());
      batches[shapes].push_back(std::move(request));
    });
    if (failure != nullptr) finish(handle, nullptr, failure, {now(), now(), now()});
  }
  for (const auto& [shapes, batch] : batches) serve(batch);
}

Instance::Request Instance::read(RequestHandle* handle) const {
  Request request{handle};
  for (const api::Port& port : engine_->inputs) {
    const Input& input = request.inputs.emplace_back(read_input(handle, *port.get()));
    if (!is_batched_) continue;
    if (input.shape.empty() || (request.inputs.size() > 1 && input.shape[0] != request.rows))
      fail(ErrorKind::bad_input, "input '{}' does not begin with the request's batch size.",
           port.get()->name);
    request.rows = input.shape[0];
  }
  return request;
}

void Instance::serve(std::span<const Request> batch) {
  Times times = {now(), now(), now()};
  if (Failure* failure = guarded([&] { run(batch, times); })) {
    discard(guarded([&] { queue_->finish(); }));  // copies may still be reading the requests
    if (batch.size() == 1) return finish(batch[0].handle, nullptr, failure, times);
    // Only a run of its own tells whether a request is the one at fault.
    discard(failure);
    for (const Request& request : batch) serve({&request, 1});
    return;
  }
  int64_t rows = 0;
  for (const Request& request : batch) {
    ResponseHandle* response = nullptr;
    Failure* failure = guarded([&] {
      check(TRITONBACKEND_ResponseNew(&response, request.handle));
      write_outputs(request, batch.size() > 1 ? std::optional(rows) : std::nullopt, response);
    });
    Failure* late = guarded([&] { queue_->finish(); });
    if (failure != nullptr) discard(late);
    finish(request.handle, response, failure != nullptr ? failure : late, times);
    rows += request.rows;
  }
  discard(TRITONBACKEND_ModelInstanceReportBatchStatistics(handle_, rows, times.start, times.compute_start,
                                                           times.compute_end, now()));
}

void Instance::run(std::span<const Request> batch, Times& times) {
  const outpace_memory memory = gpu_ ? OUTPACE_CUDA : OUTPACE_HOST;
  int64_t rows = 0;
  for (const Request& request : batch) rows += request.rows;
  std::vector<Shape> shapes(engine_->inputs.size());
  std::vector<std::shared_ptr<std::byte>> joined;
  std::vector<outpace_tensor> inputs;
  for (size_t index = 0; index < shapes.size(); ++index) {
    const outpace_type type = engine_->inputs[index].get()->type;
    const auto size = static_cast<int64_t>(outpace_type_size(type));
    Shape& shape = shapes[index] = batch[0].inputs[index].shape;
    if (is_batched_) shape[0] = rows;
    if (engine_->inputs[index].get()->rank == 0 && shape == Shape{1}) shape.clear();
    outpace_tensor& tensor =
        inputs.emplace_back(outpace_tensor{nullptr, type, memory, shape.size(), shape.data()});
    const std::vector<Span>& own = batch[0].inputs[index].spans;
    if (batch.size() == 1 && own.size() == 1 && own[0].gpu == gpu_ &&
        reinterpret_cast<uintptr_t>(own[0].data) % size == 0) {
      tensor.data = const_cast<void*>(own[0].data);
      continue;
    }
    std::byte* end = joined.emplace_back(queue_->allocate(element_count(shape) * size)).get();
    tensor.data = end;
    for (const Request& request : batch) {
      for (const Span& span : request.inputs[index].spans)
        copy(std::exchange(end, end + span.bytes), span.data, span.bytes, span.gpu);
    }
  }
  const std::vector<outpace_tensor> outputs(engine_->outputs.size(), {.memory = memory});
  times.compute_start = now();
  hosts::check(outpace_context_enqueue(context_.get(), inputs.data(), inputs.size(), outputs.data(),
                                       outputs.size(), queue_->stream()));
  hosts::check(outpace_context_wait(context_.get()));
  times.compute_end = now();
  for (size_t index = 0; index < outputs.size() && batch.size() > 1; ++index) {
    const outpace_tensor& output = *outpace_context_output(context_.get(), index);
    if (output.rank == 0 || output.shape[0] != rows)
      fail(ErrorKind::invalid_model, "an output has no row for each of the inputs'.");
  }
}

// Without `first_row`, the outputs are this request's alone.
void Instance::write_outputs(const Request& request, std::optional<int64_t> first_row,
                             ResponseHandle* response) {
  uint32_t count = 0;
  check(TRITONBACKEND_RequestOutputCount(request.handle, &count));
  for (uint32_t number = 0; number < count; ++number) {
    const char* name = nullptr;
    check(TRITONBACKEND_RequestOutputName(request.handle, number, &name));
    const auto port = std::ranges::find(engine_->outputs, std::string_view(name),
                                        [](const api::Port& one) { return one.get()->name; });
    if (port == engine_->outputs.end()) fail(ErrorKind::bad_input, "the model has no output '{}'.", name);
    const outpace_tensor& result = *outpace_context_output(context_.get(), port - engine_->outputs.begin());
    Shape shape(result.shape, result.shape + result.rank);
    if (shape.empty()) shape = {1};
    if (first_row) shape[0] = request.rows;
    const int64_t bytes = element_count(shape) * static_cast<int64_t>(outpace_type_size(result.type));
    OutputHandle* output = nullptr;
    check(TRITONBACKEND_ResponseOutput(response, &output, name, data_type_of(result.type), shape.data(),
                                       shape.size()));
    void* data = nullptr;
    Memory memory = gpu_ ? Memory::gpu : Memory::host;  // which the server may overrule
    int64_t gpu = gpu_.value_or(0);
    check(TRITONBACKEND_OutputBuffer(output, &data, bytes, &memory, &gpu));
    if (bytes == 0) continue;
    copy(data,
         static_cast<const std::byte*>(result.data) + (first_row ? bytes / request.rows * *first_row : 0),
         bytes, gpu_if(memory, gpu));
  }
}

// A client may keep its tensors on a GPU though the instance is on the CPU.
void Instance::copy(void* to, const void* from, int64_t bytes, std::optional<int> foreign_gpu) {
  if (foreign_gpu && !gpu_) return hosts::copy_with_gpu(*foreign_gpu, to, from, bytes);
  queue_->copy(to, from, bytes);
}

void Instance::finish(RequestHandle* request, ResponseHandle* response, Failure* failure,
                      const Times& times) {
  if (response == nullptr) discard(TRITONBACKEND_ResponseNew(&response, request));
  discard(TRITONBACKEND_ModelInstanceReportStatistics(handle_, request, failure == nullptr, times.start,
                                                      times.compute_start, times.compute_end, now()));
  if (response != nullptr) discard(TRITONBACKEND_ResponseSend(response, kFinalResponse, failure));
  discard(failure);
  discard(TRITONBACKEND_RequestRelease(request, kReleaseAll));
}

}  // namespace outpace::triton
