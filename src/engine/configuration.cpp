#include "engine/configuration.h"

#include <algorithm>

#include "base/environment.h"
#include "base/error.h"
#include "cuda/runtime/backend.h"
#include "engine/pipeline.h"

namespace outpace {
namespace {

bool computes_at(const Backend& backend, Precision precision) {
  try {
    backend.plan_options(precision);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void inherit_options(const SavedBuild& saved, EngineOptions& options) {
  if (options.shapes.empty() && options.ranges.empty()) {
    options.ranges = saved.ranges;
    for (const SavedPrograms& program : saved.programs) options.shapes.push_back(program.shapes);
  }
  if (saved.quantization) options.quantization = saved.quantization;
  // A name that this release does not know has nothing left to switch off.
  for (const std::string& name : optimization_names()) {
    if (saved.disabled.contains(name)) options.disabled.insert(name);
  }
  options.float32.pinned.insert(saved.float32.pinned.begin(), saved.float32.pinned.end());
  if (!options.precision || name_of(*options.precision) == saved.precision)
    options.float32.promoted.insert(saved.float32.promoted.begin(), saved.float32.promoted.end());
}

OpenDevice choose_device(const EngineOptions& options, const std::optional<SavedBuild>& saved,
                         std::vector<std::string>& notes) {
  if (options.backend) {
    const bool is_cpu = options.backend->plan_options(Precision::fp32).cpu_kernels;
    return {is_cpu ? DeviceKind::cpu : DeviceKind::cuda, options.backend};
  }
  if (options.device.kind == DeviceKind::automatic && saved &&
      saved->device_kind == name_of(DeviceKind::cpu)) {
    if (auto cpu = cpu_backend_if_built(options.threads)) return {DeviceKind::cpu, std::move(cpu)};
  }
  OpenDevice device = open_device(options.device, options.threads, notes);
  // The build of a declared shape says which of its steps lack a library.
  if (device.kind == DeviceKind::cuda && options.shapes.empty())
    std::ranges::copy(cuda::notes_on_missing_libraries(), std::back_inserter(notes));
  return device;
}

Precision choose_precision(const EngineOptions& options, const std::optional<SavedBuild>& saved,
                           const Backend& backend) {
  if (options.precision) return backend.plan_options(*options.precision).precision;
  const std::optional<Precision> inherited = saved ? find_precision(saved->precision) : std::nullopt;
  if (inherited && computes_at(backend, *inherited)) return backend.plan_options(*inherited).precision;
  // NVIDIA's libraries obey this variable, and its users expect that of the whole process.
  if (environment("NVIDIA_TF32_OVERRIDE") == "0") return Precision::fp32;
  return backend.default_precision();
}

}  // namespace outpace
