#include "cpu/context.h"

#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <numeric>

#include "base/error.h"
#include "base/interruption.h"
#include "base/memory.h"
#include "plan/fault_record.h"

namespace outpace::cpu {
namespace {

constexpr int64_t kPage = 4096;

std::shared_ptr<std::byte> reserve(int64_t bytes) {
  void* memory = MAP_FAILED;
  if (fits_host_memory(bytes))
    memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) fail_for_host_memory(bytes, "running this model");
  madvise(memory, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), [bytes](std::byte* start) { munmap(start, bytes); }};
}

template <typename Work>
double milliseconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

double median_of(std::vector<double> samples) {
  const auto middle = samples.begin() + std::ssize(samples) / 2;
  std::nth_element(samples.begin(), middle, samples.end());
  return samples.empty() ? 0 : *middle;
}

// The memory of contexts that are used one after another.
class CpuWorkspace {
 public:
  // It moves, and loses its contents, if it has to grow.
  std::byte* memory(int64_t bytes) {
    if (bytes > bytes_) {
      storage_.reset();
      bytes_ = 0;
      storage_ = reserve(bytes);
      bytes_ = bytes;
    }
    return storage_.get();
  }

 private:
  std::shared_ptr<std::byte> storage_;
  int64_t bytes_ = 0;
};

class CpuContext final : public Context {
 public:
  CpuContext(const CpuProgram& program, std::shared_ptr<CpuWorkspace> workspace)
      : plan_(program.plan()),
        steps_(program.kernels()),
        workspace_(std::move(workspace)),
        arena_bytes_(round_up(program.summary().arena_bytes, kPage)) {
    for (const std::vector<Kernel>& kernels : steps_) {
      for (const Kernel& kernel : kernels)
        thread_bytes_ = std::max(thread_bytes_, round_up(kernel.workspace_bytes, kPage));
    }
    memory_.workspaces.resize(program.threads());
    if (!plan_.checks.empty()) {
      const auto flags = std::make_shared<Tensor>(DType::u8, Shape{FaultRecord::bytes_for(plan_)});
      faults_ = std::make_shared<FaultRecord>(plan_, std::shared_ptr<std::byte>(flags, flags->bytes()));
    }
    for (const Buffer& buffer : plan_.buffers)
      memory_.buffers.push_back(buffer.space == Space::faults ? faults_->address_of(buffer)
                                                              : buffer.data.bytes());
    follow_workspace();
  }

  RunTiming run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) override {
    outputs_ = outputs;
    bind([&](int port) { return inputs[port].bytes(); }, [&](int port) { return outputs[port].bytes(); });
    const double milliseconds = time_run();
    return {.compute = milliseconds, .latency = milliseconds};
  }

  void enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs,
               Queue& /*queue*/) override {
    bind([&](int port) { return inputs[port].data.get(); },
         [&](int port) { return outputs[port].data.get(); });
    for (const std::vector<Kernel>& kernels : steps_) run_step(kernels);
  }

  std::shared_ptr<FaultRecord> fault_record() const override { return faults_; }

  std::vector<double> time_compute(int runs) override {
    std::vector<double> samples(runs);
    for (double& sample : samples) sample = time_run();
    return samples;
  }

  double time_pipeline(int runs) override {
    const std::vector<double> samples = time_compute(runs);
    return std::accumulate(samples.begin(), samples.end(), 0.0) / 1000;
  }

  std::vector<double> time_steps(int runs) override {
    std::vector<std::vector<double>> samples(steps_.size(), std::vector<double>(runs));
    for (int run = 0; run < runs; ++run) {
      for (size_t step = 0; step < steps_.size(); ++step)
        samples[step][run] = milliseconds_of([&] { run_step(steps_[step]); });
    }
    std::vector<double> medians(steps_.size());
    std::ranges::transform(samples, medians.begin(), median_of);
    return medians;
  }

 private:
  void follow_workspace() {
    std::byte* const arena =
        workspace_->memory(arena_bytes_ + std::ssize(memory_.workspaces) * thread_bytes_);
    for (size_t thread = 0; thread < memory_.workspaces.size(); ++thread) {
      memory_.workspaces[thread] = arena + arena_bytes_ + thread * thread_bytes_;
    }
    for (size_t id = 0; id < plan_.buffers.size(); ++id) {
      if (plan_.buffers[id].space == Space::arena) memory_.buffers[id] = arena + plan_.buffers[id].offset;
    }
  }

  void bind(const auto& input_at, const auto& output_at) {
    follow_workspace();
    for (size_t id = 0; id < plan_.buffers.size(); ++id) {
      const Buffer& buffer = plan_.buffers[id];
      if (buffer.space == Space::input) memory_.buffers[id] = input_at(buffer.port);
      if (buffer.space == Space::output) memory_.buffers[id] = output_at(buffer.port);
    }
    has_run_ = true;
  }

  void run_step(const std::vector<Kernel>& kernels) const {
    ensure(has_run_, "a context runs before it is timed");
    for (const Kernel& kernel : kernels) {
      kernel.launch(memory_);
      check_interruption();
    }
  }

  double time_run() const {
    return milliseconds_of([&] {
      for (const std::vector<Kernel>& kernels : steps_) run_step(kernels);
    });
  }

  const Plan& plan_;
  std::vector<std::vector<Kernel>> steps_;
  std::shared_ptr<CpuWorkspace> workspace_;
  int64_t arena_bytes_, thread_bytes_ = kPage;
  Memory memory_;
  std::shared_ptr<FaultRecord> faults_;
  std::vector<Tensor> outputs_;  // kept alive for the timed runs, which write them again
  bool has_run_ = false;
};

}  // namespace

std::unique_ptr<Context> context_for(const CpuProgram& program, Workspace& workspace) {
  if (!workspace) workspace = std::make_shared<CpuWorkspace>();
  return std::make_unique<CpuContext>(program, std::static_pointer_cast<CpuWorkspace>(workspace));
}

}  // namespace outpace::cpu
