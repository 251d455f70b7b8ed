#include "cuda/runtime/backend.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <mutex>

#include "cuda/driver/compiler.h"
#include "cuda/driver/interop.h"
#include "cuda/driver/kernels.h"
#include "cuda/driver/queue.h"
#include "cuda/libraries/cublas_matmul.h"
#include "cuda/libraries/cudnn_conv.h"
#include "cuda/lower/targets.h"
#include "cuda/runtime/image.h"

namespace outpace::cuda {
namespace {

constexpr int kTuring = 75;

void require_supported(const DeviceSpec& device) {
  if (device.capability >= kTuring) return;
  fail(
      ErrorKind::device,
      "{} (compute capability {}.{}) is older than Turing, where CUDA 13 starts; what still helps with it is "
      "--device cpu, `outpace simplify` and `outpace explain --trt-profile`",
      device.name, device.capability / 10, device.capability % 10);
}

class CudaBackend : public Backend {
 public:
  CudaBackend(int ordinal, const std::string& target)
      : gpu_(new Gpu{ordinal, device_spec(ordinal, target)}) {}

  int ordinal() const { return gpu_->ordinal; }
  std::string device_name() const override { return device_.name; }
  Precision default_precision() const override { return default_precision_of(device_); }
  bool has_tensor_cores() const override { return device_.has_tensor_cores(); }

  PlanOptions plan_options(Precision precision) const override {
    return plan_options_for(device_, precision);
  }

  DeviceLimits limits(Precision precision) const override {
    return limits_of(device_, read_clocks(gpu_->ordinal), has_tensor_cores() ? precision : Precision::fp32);
  }

  std::unique_ptr<Program> build(Plan plan, const BuildOptions& options) const override {
    return build_program(gpu_, std::move(plan), options);
  }

  void adopt_kernel(const std::string& name, std::string_view code) const override {
    gpu_->kernels.keep(name, std::make_shared<Kernel>(std::string(code)));
  }

  std::unique_ptr<Queue> make_queue(std::optional<void*> stream) const override {
    CUcontext context = primary_context(gpu_->ordinal);
    const ContextScope scope(context);
    std::call_once(pool_made_, [&] { pool_.emplace(gpu_->ordinal); });
    return std::make_unique<CudaQueue>(context, stream ? Stream(static_cast<CUstream>(*stream)) : Stream(),
                                       *pool_);
  }

 private:
  std::shared_ptr<Gpu> gpu_;
  const DeviceSpec& device_ = gpu_->device;
  mutable std::once_flag pool_made_;
  mutable std::optional<MemoryPool> pool_;
};

Component driver_component() {
  return inspect_component("NVIDIA driver", [](Component& component) {
    component.version = fmt::format("CUDA {}.{}", driver().version / 1000, driver().version % 1000 / 10);
    component.location = driver().library.path();
  });
}

Component gpu_component(int ordinal) {
  return inspect_component(fmt::format("cuda:{}", ordinal), [&](Component& component) {
    const DeviceSpec device = read_spec(ordinal);
    require_supported(device);
    component.version = fmt::format("{}, {}, {} multiprocessors, {} MiB", device.name, device.architecture(),
                                    device.multiprocessors, memory_bytes(ordinal) >> 20);
  });
}

}  // namespace

int device_count() {
  try {
    return count_gpus();
  } catch (const std::exception&) {
    return 0;
  }
}

std::vector<std::string> notes_on_missing_libraries() {
  std::vector<std::string> notes;
  const auto note = [&](const Component& library, std::string_view work) {
    notes.push_back(
        fmt::format("{} that Outpace's own kernels do not cover will run slowly, as {} is missing: {}", work,
                    library.name, library.remedy));
  };
  if (!cudnn_installed()) note(cudnn_component(), "convolutions");
  if (!cublas_installed()) note(cublas_component(), "products");
  return notes;
}

std::unique_ptr<Backend> make_backend(int ordinal, const std::string& target) {
  return std::make_unique<CudaBackend>(ordinal, target);
}

int ordinal_of(const Backend& backend) { return dynamic_cast<const CudaBackend&>(backend).ordinal(); }

std::vector<Component> components() {
  std::vector<Component> all = {driver_component()};
  for (int ordinal = 0; ordinal < device_count(); ++ordinal) all.push_back(gpu_component(ordinal));
  all.insert(all.end(), {compiler_component(), cublas_component(), cudnn_component()});
  return all;
}

DeviceSpec device_spec(int ordinal, const std::string& target) {
  DeviceSpec device = read_spec(ordinal);
  require_supported(device);
  device.has_cublas = cublas_installed();
  device.has_cudnn = cudnn_installed();
  if (target.empty()) return device;
  const std::optional<DeviceSpec> imitated = find_target(target);
  if (!imitated)
    fail(ErrorKind::bad_input, "the target '{}' is none of {}", target, fmt::join(target_names(), ", "));
  return imitating(*imitated, device);
}

void compile_candidates(const Plan& plan, const DeviceSpec& device, const BuildOptions& options) {
  std::vector<Tactic> tactics;
  for (const Step& step : plan.steps) {
    for (const Candidate& candidate : propose(plan, step, device, options.switches, options.dynamic_kernels))
      tactics.push_back(candidate.make());
  }
  KernelStore unused;
  Kernels(device, {}, unused).compile(pointers_to(tactics), options);
}

}  // namespace outpace::cuda
