#include "cuda/driver/limits.h"

namespace outpace::cuda {
namespace {

// The shares of its nominal rates that an H100 was measured to sustain: 798 TFLOP/s and 3.0 TB/s.
constexpr double kSustainedTensorShare = 0.745, kSustainedMemoryShare = 0.9;
constexpr double kLaunchInGraphSeconds = 1.5e-6;

// Of one multiprocessor, on dense 16-bit operands with float32 sums.
double half_flops_per_cycle(const DeviceSpec& device) {
  if (device.capability == 80) return 2048;
  if (device.capability == 90) return 4096 * kSustainedTensorShare;
  if (device.capability / 10 == 10) return 8192 * kSustainedTensorShare;
  return device.name.find("GeForce") == std::string::npos ? 1024 : 512;
}

double flops_per_cycle(const DeviceSpec& device, Precision precision) {
  if (precision == Precision::fp32) return device.capability <= 80 ? 128 : 256;
  return half_flops_per_cycle(device) / (precision == Precision::tf32 ? 2 : 1);
}

}  // namespace

DeviceLimits limits_of(const DeviceSpec& device, const Clocks& clocks, Precision precision) {
  const double bytes_per_cycle = 2 * clocks.bus_bits / 8.0;  // on both edges
  return {.flops_per_second = flops_per_cycle(device, precision) * device.multiprocessors * clocks.core_hertz,
          .bytes_per_second = bytes_per_cycle * clocks.memory_hertz * kSustainedMemoryShare,
          .launch_seconds = kLaunchInGraphSeconds};
}

}  // namespace outpace::cuda
