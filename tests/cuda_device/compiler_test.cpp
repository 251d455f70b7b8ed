#include "cuda/driver/compiler.h"

#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <future>
#include <latch>

#include "base/error.h"

namespace outpace::cuda {
namespace {

std::string kernel_that_stores(int value) {
  return fmt::format(R"(extern "C" __global__ void store(float* y) {{ *y = {}.5f; }})", value);
}

// So many threads are spread over copies of NVRTC.
TEST(Compiler, ManyThreadsGetTheCodeThatOneGetsAndLeaveTheProcessAsItWas) {
  if (!compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  constexpr int kThreads = 16;
  const auto process_state = [] {
    struct sigaction action = {};
    sigaction(SIGINT, nullptr, &action);
    rlimit stack = {};
    getrlimit(RLIMIT_STACK, &stack);
    return std::pair(action.sa_handler, stack.rlim_cur);
  };
  const auto before = process_state();
  std::latch start(kThreads);
  std::vector<std::future<std::string>> cubins(kThreads);
  for (int thread = 0; thread < kThreads; ++thread) {
    cubins[thread] = std::async(std::launch::async, [&start, thread] {
      start.arrive_and_wait();
      EXPECT_THROW(compile_kernel("not a kernel", DeviceSpec::h100()), Error);
      return compile_kernel(kernel_that_stores(thread), DeviceSpec::h100());
    });
  }
  for (int thread = 0; thread < kThreads; ++thread)
    EXPECT_EQ(cubins[thread].get(), compile_kernel(kernel_that_stores(thread), DeviceSpec::h100()));
  EXPECT_EQ(process_state(), before);
}

}  // namespace
}  // namespace outpace::cuda
