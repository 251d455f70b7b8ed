#include "engine/device.h"

#include "base/error.h"
#include "cpu/backend.h"
#include "cuda/runtime/backend.h"

namespace outpace {

OpenDevice open_device(const DeviceChoice& choice, int threads, std::vector<std::string>& notes) {
  if (choice.kind == DeviceKind::cuda)
    return {DeviceKind::cuda, cuda::make_backend(choice.ordinal, choice.target)};
  const int candidates = choice.kind == DeviceKind::automatic ? cuda::device_count() : 0;
  if (choice.kind == DeviceKind::automatic && candidates == 0) {
    if (std::string trouble = cuda::driver_trouble(); !trouble.empty()) notes.push_back(std::move(trouble));
  }
  for (int ordinal = 0; ordinal < candidates; ++ordinal) {
    try {
      return {DeviceKind::cuda, cuda::make_backend(ordinal, choice.target)};
    } catch (const Error& error) {
      notes.push_back(fmt::format("GPU {} is not used: {}", ordinal, error.what()));
    }
  }
  return {DeviceKind::cpu, cpu::make_backend(threads)};
}

std::unique_ptr<Backend> cpu_backend_if_built(int threads) {
  try {
    return cpu::make_backend(threads);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::device) throw;
    return nullptr;
  }
}

std::vector<Component> all_components() {
  std::vector<Component> components = cpu::components();
  for (Component& component : cuda::components()) components.push_back(std::move(component));
  return components;
}

}  // namespace outpace
