#include "cuda/lower/targets.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/error.h"

namespace outpace::cuda {
namespace {

struct Target {
  std::string_view name;
  const char* card;
  int capability, multiprocessors, shared_kibibytes;
};

constexpr std::array<Target, 7> kTargets = {{{"t4", "Tesla T4", 75, 40, 64},
                                             {"a100", "NVIDIA A100", 80, 108, 163},
                                             {"a10", "NVIDIA A10", 86, 72, 99},
                                             {"l4", "NVIDIA L4", 89, 58, 99},
                                             {"h100", "NVIDIA H100 80GB HBM3", 90, 132, 227},
                                             {"b200", "NVIDIA B200", 100, 148, 227},
                                             {"rtx5090", "NVIDIA GeForce RTX 5090", 120, 170, 99}}};

}  // namespace

DeviceSpec DeviceSpec::h100() { return find_target("h100").value(); }

std::vector<std::string> target_names() {
  std::vector<std::string> names(kTargets.size());
  std::ranges::transform(kTargets, names.begin(), &Target::name);
  return names;
}

std::optional<DeviceSpec> find_target(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  for (const Target& target : kTargets) {
    if (!std::ranges::equal(name, target.name, {}, lower)) continue;
    return DeviceSpec{
        target.card, target.capability, target.multiprocessors, target.shared_kibibytes * 1024, true, true};
  }
  return std::nullopt;
}

Precision default_precision_of(const DeviceSpec& device) {
  return device.capability >= 80 ? Precision::tf32 : Precision::fp32;
}

DeviceSpec imitating(const DeviceSpec& target, const DeviceSpec& real) {
  // No kernel uses an instruction from after Hopper, and wgmma exists there alone.
  constexpr int kHopper = 90;
  if (target.capability == kHopper ? real.capability != kHopper
                                   : real.capability < std::min(target.capability, kHopper)) {
    fail(ErrorKind::bad_input, "{} cannot run the kernels of {}", real.name, target.name);
  }
  DeviceSpec device = real;
  device.name = fmt::format("{} as {}", real.name, target.name);
  device.capability = target.capability;
  device.real_capability = real.capability;
  device.multiprocessors = std::min(target.multiprocessors, real.multiprocessors);
  device.shared_bytes = std::min(target.shared_bytes, real.shared_bytes);
  return device;
}

}  // namespace outpace::cuda
