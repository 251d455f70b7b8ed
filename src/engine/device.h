#pragma once

#include <memory>
#include <string>
#include <vector>

#include "engine/options.h"

namespace outpace {

struct OpenDevice {
  DeviceKind kind = DeviceKind::cpu;  // never automatic
  std::shared_ptr<const Backend> backend;
};

// An automatic choice takes the first usable GPU, or else the CPU. It adds to `notes` why a GPU that is
// present was passed over.
OpenDevice open_device(const DeviceChoice& choice, int threads, std::vector<std::string>& notes);

// Null in a build without the CPU back end.
std::unique_ptr<Backend> cpu_backend_if_built(int threads);

// Every device and library that either back end looks for.
std::vector<Component> all_components();

}  // namespace outpace
