#include "hosts/onnxruntime/piece_runner.h"

#include <algorithm>
#include <cstring>

#include "base/ranges.h"
#include "hosts/onnxruntime/graph_reader.h"
#include "onnx/format/writer.h"
#include "onnx/import/importer.h"

namespace outpace::provider {
namespace {

bool is_refusal(const Error& error) {
  return error.kind() == ErrorKind::unsupported || error.kind() == ErrorKind::invalid_model;
}

bool is_on_gpu(Ort::ConstValue value) {
  return value.GetTensorMemoryInfo().GetDeviceType() == OrtMemoryInfoDeviceType_GPU;
}

std::vector<size_t> positions_among(const std::vector<std::string>& names,
                                    const std::vector<onnx::ValueInfo>& ports) {
  return transformed(ports, [&](const onnx::ValueInfo& port) -> size_t {
    const auto found = std::ranges::find(names, port.name);
    if (found == names.end())
      fail(ErrorKind::invalid_model, "the saved engine has a tensor '{}', which its node lacks", port.name);
    return found - names.begin();
  });
}

}  // namespace

struct PieceRunner::Fallback {
  explicit Fallback(const std::string& model)
      : session(environment, model.data(), model.size(), Ort::SessionOptions()) {}

  Ort::Env environment;  // the process has only one, which this shares
  Ort::Session session;
};

PieceRunner::PieceRunner(const ModelFile& model, Ort::ConstNode fused, const outpace_options& options,
                         const Ort::Logger& logger)
    : OrtNodeComputeInfo{.ort_version_supported = ORT_API_VERSION}, logger_(logger) {
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* call) {
    return guarded([&] { static_cast<PieceRunner*>(self)->run(Ort::KernelContext(call)); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};

  if (options.engine.device.kind == DeviceKind::cuda) gpu_ = options.engine.device.ordinal;
  const onnx::SourceNode ends = read_connections(fused);
  inputs_ = positions_among(ends.inputs, onnx::declared_inputs(model.source));
  outputs_ = positions_among(ends.outputs, model.source.graph.outputs);
  try {
    engine_ = api::build(model, &options);
    for (const std::string& note : engine_->notes) log(logger_, ORT_LOGGING_LEVEL_INFO, note);
  } catch (const Error& error) {
    if (!is_refusal(error)) throw;
    make_fallback(model.source);
    stay_with_fallback(error);
  }
}

PieceRunner::~PieceRunner() = default;

void PieceRunner::run(const Ort::KernelContext& call) {
  if (has_fallen_back_) return run_fallback(call);
  try {
    run_engine(call);
  } catch (const Error& error) {
    if (!is_refusal(error)) throw;
    make_fallback(engine_->engine->source());
    run_fallback(call);  // which fails too if the inputs are at fault
    stay_with_fallback(error);
  }
}

void PieceRunner::run_engine(const Ort::KernelContext& call) {
  const outpace_memory memory = gpu_ ? OUTPACE_CUDA : OUTPACE_HOST;
  std::vector<Shape> shapes(inputs_.size());
  std::vector<outpace_tensor> inputs;
  for (const size_t position : inputs_) {
    const Ort::ConstValue value = call.GetInput(position);
    const auto info = value.GetTensorTypeAndShapeInfo();
    const Shape& shape = shapes[inputs.size()] = info.GetShape();
    inputs.push_back({const_cast<void*>(value.GetTensorRawData()),
                      static_cast<outpace_type>(info.GetElementType()),
                      is_on_gpu(value) ? OUTPACE_CUDA : OUTPACE_HOST, shape.size(), shape.data()});
  }
  const std::vector<outpace_tensor> outputs(outputs_.size(), {.memory = memory});
  auto allocate = [&](size_t index, const outpace_tensor& output) {
    return call.GetOutput(outputs_[index], output.shape, output.rank).GetTensorMutableRawData();
  };
  const auto relay = [](void* user, size_t index, const outpace_tensor* output, size_t) {
    return (*static_cast<decltype(allocate)*>(user))(index, *output);
  };

  std::unique_lock lock(mutex_);
  if (idle_contexts_.empty()) idle_contexts_.push_back(hosts::make_context(*engine_));
  hosts::ContextHandle context = std::move(idle_contexts_.back());
  idle_contexts_.pop_back();
  lock.unlock();
  hosts::check(outpace_context_set_allocator(context.get(), relay, &allocate));
  const outpace_status status =
      outpace_context_run(context.get(), inputs.data(), inputs.size(), outputs.data(), outputs.size());
  lock.lock();
  idle_contexts_.push_back(std::move(context));
  hosts::check(status);
}

void PieceRunner::run_fallback(const Ort::KernelContext& call) {
  const auto copy = [&](void* to, const auto& from) {
    const size_t bytes = from.GetTensorSizeInBytes();
    if (gpu_) return hosts::copy_with_gpu(*gpu_, to, from.GetTensorRawData(), static_cast<int64_t>(bytes));
    if (bytes > 0) std::memcpy(to, from.GetTensorRawData(), bytes);
  };
  Ort::Session& session = fallback_->session;
  Ort::IoBinding binding(session);
  const std::vector<std::string> names = session.GetInputNames();
  for (size_t index = 0; index < inputs_.size(); ++index) {
    const Ort::ConstValue given = call.GetInput(inputs_[index]);
    const auto info = given.GetTensorTypeAndShapeInfo();
    const Shape shape = info.GetShape();
    Ort::Value on_host = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(),
                                                  shape.size(), info.GetElementType());
    copy(on_host.GetTensorMutableRawData(), given);
    binding.BindInput(names[index].c_str(), on_host);
  }
  const auto host = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  for (const std::string& name : session.GetOutputNames()) binding.BindOutput(name.c_str(), host);
  session.Run(Ort::RunOptions(), binding);
  const std::vector<Ort::Value> results = binding.GetOutputValues();
  for (size_t index = 0; index < outputs_.size(); ++index) {
    const Shape shape = results[index].GetTensorTypeAndShapeInfo().GetShape();
    copy(call.GetOutput(outputs_[index], shape).GetTensorMutableRawData(), results[index]);
  }
}

void PieceRunner::make_fallback(const onnx::Source& source) {
  const std::lock_guard lock(mutex_);
  if (!fallback_) fallback_ = std::make_unique<Fallback>(onnx::serialize_model(source));
}

void PieceRunner::stay_with_fallback(const Error& cause) {
  if (has_fallen_back_.exchange(true)) return;
  log(logger_, ORT_LOGGING_LEVEL_WARNING,
      "A piece goes back to onnxruntime's CPU provider, because " + in_one_line(cause));
}

}  // namespace outpace::provider
