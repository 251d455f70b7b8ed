#include "cuda/driver/limits.h"

#include <gtest/gtest.h>

namespace outpace::cuda {
namespace {

TEST(Limits, OfAnH100AreItsMeasuredRates) {
  const Clocks clocks{.core_hertz = 1.98e9, .memory_hertz = 2.619e9, .bus_bits = 5120};
  const DeviceLimits half = limits_of(DeviceSpec::h100(), clocks, Precision::fp16);
  EXPECT_NEAR(half.flops_per_second, 798e12, 8e12);
  EXPECT_NEAR(half.bytes_per_second, 3.0e12, 0.03e12);
  EXPECT_NEAR(limits_of(DeviceSpec::h100(), clocks, Precision::fp32).flops_per_second, 67e12, 1e12);
}

}  // namespace
}  // namespace outpace::cuda
