// How a CpuProgram is run and timed.

#include <sys/mman.h>

#include <algorithm>

#include "base/error.h"
#include "base/interruption.h"
#include "base/memory.h"
#include "base/statistics.h"
#include "cpu/program.h"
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

  void run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) override {
    bind([&](int port) { return inputs[port].bytes(); }, [&](int port) { return outputs[port].bytes(); });
    run_steps();
  }

  void enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs,
               Queue& /*queue*/) override {
    bind([&](int port) { return inputs[port].data.get(); },
         [&](int port) { return outputs[port].data.get(); });
    run_steps();
  }

  std::shared_ptr<FaultRecord> fault_record() const override { return faults_; }

  // These two use the tensors of the last call.
  void run_steps() const {
    for (size_t step = 0; step < steps_.size(); ++step) run_step(step);
  }

  void run_step(size_t step) const {
    for (const Kernel& kernel : steps_[step]) {
      kernel.launch(memory_);
      check_interruption();
    }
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
  }

  const Plan& plan_;
  std::vector<std::vector<Kernel>> steps_;
  std::shared_ptr<CpuWorkspace> workspace_;
  int64_t arena_bytes_, thread_bytes_ = kPage;
  Memory memory_;
  std::shared_ptr<FaultRecord> faults_;
};

class CpuTimer final : public HostTimer {
 public:
  CpuTimer(const CpuProgram& program, std::vector<Tensor> inputs, std::vector<Tensor> outputs)
      : context_(program, std::make_shared<CpuWorkspace>()),
        steps_(program.plan().steps.size()),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)) {
    context_.run(inputs_, outputs_);
  }

  RunTiming time_call() override {
    const double milliseconds = time_compute(1)[0];
    return {.compute = milliseconds, .latency = milliseconds};
  }

  std::vector<double> time_steps(int runs) override {
    std::vector<std::vector<double>> samples(steps_);
    for (int run = 0; run < runs; ++run) {
      for (size_t step = 0; step < steps_; ++step)
        samples[step].push_back(milliseconds_of([&] { context_.run_step(step); }));
    }
    std::vector<double> medians(steps_);
    for (size_t step = 0; step < steps_; ++step) medians[step] = distribution_of(samples[step]).median;
    return medians;
  }

 private:
  void compute() override { context_.run_steps(); }

  CpuContext context_;
  size_t steps_;
  std::vector<Tensor> inputs_, outputs_;
};

}  // namespace

std::unique_ptr<Context> CpuProgram::make_context_in(Workspace& workspace) const {
  if (!workspace) workspace = std::make_shared<CpuWorkspace>();
  return std::make_unique<CpuContext>(*this, std::static_pointer_cast<CpuWorkspace>(workspace));
}

std::unique_ptr<Timer> CpuProgram::make_timer(std::vector<Tensor> inputs, std::vector<Tensor> outputs) const {
  return std::make_unique<CpuTimer>(*this, std::move(inputs), std::move(outputs));
}

}  // namespace outpace::cpu
