#include "cpu/backend.h"

#include <cstring>
#include <fstream>
#include <mutex>

#include "base/error.h"
#include "base/parallel.h"

#if OUTPACE_ONEDNN
#include <hwy/targets.h>
#include <omp.h>
#include <pthread.h>

#include "base/corner.h"
#include "cpu/limits.h"
#include "cpu/onednn.h"
#include "cpu/program.h"
#include "cpu/simd/loops.h"
#endif

namespace outpace::cpu {
namespace {

std::string processor_name() {
  std::ifstream description("/proc/cpuinfo");
  for (std::string line; std::getline(description, line);) {
    const size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "CPU";
}

#if OUTPACE_ONEDNN

constexpr int kMostThreads = 1024;

// So one setting caps the instruction set of both libraries. Highway's better targets have lower bits.
void follow_onednn_instructions() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (!onednn::has_avx512()) hwy::DisableTargets(HWY_AVX2 - 1);
  });
}

// A child inherits GNU OpenMP's record of its threads but not the threads, and would wait for them for ever.
// So they end before a fork, and each process starts its own when it next needs them.
void end_threads_before_forks() {
  static std::once_flag once;
  std::call_once(once,
                 [] { pthread_atfork([] { omp_pause_resource_all(omp_pause_soft); }, nullptr, nullptr); });
}

class CpuQueue final : public Queue {
 public:
  std::shared_ptr<std::byte> allocate(int64_t bytes) override {
    const auto tensor = std::make_shared<Tensor>(DType::u8, Shape{bytes});
    return {tensor, tensor->bytes()};
  }
  void copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
  }
  void copy_corner(const DeviceTensor& to, const DeviceTensor& from) override {
    if (to.byte_size() == 0) return;
    if (to.byte_size() > from.byte_size()) {
      Corner(to.shape, from.shape, size_of(to.dtype))
          .insert(to.data.get(), from.data.get(), /*clears_rest=*/true);
    } else {
      Corner(from.shape, to.shape, size_of(to.dtype)).extract(to.data.get(), from.data.get());
    }
  }
  void finish() override {}
  void* stream() const override { return nullptr; }
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(int threads) : threads_(threads) {}

  std::string device_name() const override { return processor_name(); }
  Precision default_precision() const override { return Precision::fp32; }
  bool has_tensor_cores() const override { return false; }

  PlanOptions plan_options(Precision precision) const override {
    if (precision == Precision::bf16 && !onednn::has_bf16()) {
      fail(ErrorKind::bad_input, "this CPU has no bfloat16 instructions; use precision fp32");
    }
    if (precision != Precision::fp32 && precision != Precision::bf16) {
      fail(ErrorKind::bad_input, "precision {} needs an NVIDIA GPU; on this CPU use {}", name_of(precision),
           onednn::has_bf16() ? "fp32 or bf16" : "fp32");
    }
    return {.precision = precision,
            .recurrences = RecurrenceLimits::unlimited(),
            .byte_products = ByteProducts::of_unsigned,
            .skips_padding = true,
            .cpu_kernels = true};
  }

  DeviceLimits limits(Precision precision) const override { return measure_limits(*this, precision); }

  std::unique_ptr<Program> build(Plan plan, const BuildOptions& options) const override {
    return std::make_unique<CpuProgram>(std::move(plan), threads_, weights_, options);
  }

  std::unique_ptr<Queue> make_queue(std::optional<void*> /*stream*/) const override {
    return std::make_unique<CpuQueue>();
  }

 private:
  int threads_;
  mutable WeightStore<Tensor> weights_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(int threads) {
  if (threads < 0 || threads > kMostThreads) {
    fail(ErrorKind::bad_input, "cannot run on {} threads; give a number from 1 to {}, or 0 for one per core",
         threads, kMostThreads);
  }
  follow_onednn_instructions();
  end_threads_before_forks();
  return std::make_unique<CpuBackend>(threads == 0 ? usable_cores() : threads);
}

std::vector<Component> components() {
  follow_onednn_instructions();
  const std::string processor = fmt::format("{}, {} usable cores, {}{}", processor_name(), usable_cores(),
                                            simd_loops().instruction_set, onednn::has_bf16() ? ", bf16" : "");
  return {{"CPU", true, processor}, {"oneDNN", true, onednn::version(), onednn::library_path()}};
}

#else

constexpr const char* kRemedy =
    "install oneDNN, Highway and KISS FFT (libdnnl-dev, libhwy-dev, libkissfft-dev) and build with "
    "-DOUTPACE_ONEDNN=ON";

}  // namespace

std::unique_ptr<Backend> make_backend(int /*threads*/) {
  fail(ErrorKind::device, "this build has no CPU back end; {}", kRemedy);
}

std::vector<Component> components() {
  return {{"CPU", true, processor_name()}, {.name = "oneDNN", .remedy = kRemedy}};
}

#endif

}  // namespace outpace::cpu
