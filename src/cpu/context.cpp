// How a CpuProgram is run and timed.

#include <sys/mman.h>

#include <algorithm>

#include "base/corner.h"
#include "base/error.h"
#include "base/high_water.h"
#include "base/interruption.h"
#include "base/memory.h"
#include "base/statistics.h"
#include "cpu/program.h"
#include "cpu/threads.h"
#include "plan/fault_record.h"

namespace outpace::cpu {
namespace {

constexpr int64_t kPage = 4096;
constexpr double kBytesCopiedPerCycle = 8;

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
  explicit CpuWorkspace(int threads) : of_threads_(threads) {}

  Workspaces& of_threads() { return of_threads_; }

  // It moves, and loses its contents, if it grows or shrinks.
  std::byte* memory(int64_t bytes) {
    if (bytes > bytes_ || high_water_.is_excessive(bytes_, bytes)) {
      storage_.reset();
      of_threads_ = Workspaces(of_threads_.threads());
      bytes_ = 0;
      storage_ = reserve(bytes);
      bytes_ = bytes;
    }
    return storage_.get();
  }

 private:
  Workspaces of_threads_;
  std::shared_ptr<std::byte> storage_;
  int64_t bytes_ = 0;
  HighWater high_water_;
};

class CpuContext final : public Context {
 public:
  CpuContext(const CpuProgram& program, std::shared_ptr<CpuWorkspace> workspace)
      : plan_(program.plan()),
        steps_(program.kernels()),
        workspace_(std::move(workspace)),
        arena_bytes_(round_up(program.summary().arena_bytes + 1, kPage)),
        memory_{{}, workspace_->of_threads()} {
    if (!plan_.checks.empty()) {
      const auto flags = std::make_shared<Tensor>(DType::u8, Shape{FaultRecord::bytes_for(plan_)});
      faults_ = std::make_shared<FaultRecord>(plan_, std::shared_ptr<std::byte>(flags, flags->bytes()));
    }
    output_buffers_.resize(plan_.outputs.size());
    for (const Buffer& buffer : plan_.buffers) {
      if (buffer.space == Space::output)
        output_buffers_[buffer.port] = static_cast<BufferId>(memory_.buffers.size());
      memory_.buffers.push_back(buffer.space == Space::faults ? faults_->address_of(buffer)
                                                              : buffer.data.bytes());
    }
  }

  void run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) override {
    run_on(inputs, outputs, [](const Tensor& tensor) { return Given{tensor.bytes(), &tensor.shape()}; });
  }

  void enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs,
               Queue& /*queue*/) override {
    run_on(inputs, outputs, [](const DeviceTensor& tensor) {
      return Given{tensor.data.get(), &tensor.shape};
    });
  }

  std::shared_ptr<FaultRecord> fault_record() const override { return faults_; }

  // These two use the tensors of the last call.
  void run_steps() const {
    for (size_t step = 0; step < steps_.size(); ++step) run_step(step);
  }

  void run_step(size_t step) const {
    for (const Kernel& kernel : steps_[step]) {
      memory_.workspaces.reserve(kernel.workspace_bytes);
      kernel.launch(memory_);
      check_interruption();
    }
  }

 private:
  struct Given {
    std::byte* data;
    const Shape* shape;
  };

  // A caller's tensor that is smaller than the plan's, and the buffer that has it in its leading corner.
  struct Staged {
    BufferId buffer;
    Corner corner;
    std::byte* given;
    bool clears_padding = false;
  };

  void run_on(const auto& inputs, const auto& outputs, const auto& describe) {
    std::vector<Staged> staged_inputs, staged_outputs;
    std::vector<BufferId> homes;  // of the staged tensors, behind the arena
    int64_t bytes = arena_bytes_, staged_bytes = 0;
    for (BufferId id = 0; id < std::ssize(plan_.buffers); ++id) {
      const Buffer& buffer = plan_.buffers[id];
      const bool is_input = buffer.space == Space::input;
      if (!is_input && buffer.space != Space::output) continue;
      const auto [data, shape] = describe((is_input ? inputs : outputs)[buffer.port]);
      memory_.buffers[id] = data;
      if (is_input && buffer.port == plan_.bounds.port())
        plan_.bounds.evaluate(reinterpret_cast<const int32_t*>(data), memory_.bounds);
      const Shape& whole = (is_input ? plan_.inputs : plan_.outputs)[buffer.port].shape;
      if (const int grown = is_input ? plan_.grown_outputs[buffer.port] : -1; grown >= 0) {
        if (data == describe(outputs[grown]).data) continue;
        staged_inputs.push_back({output_buffers_[grown],
                                 Corner(plan_.outputs[grown].shape, *shape, size_of(buffer.dtype)), data});
      } else if (element_count(*shape) < buffer.elements) {
        (is_input ? staged_inputs : staged_outputs)
            .push_back({id, Corner(whole, *shape, size_of(buffer.dtype)), data,
                        is_input && !plan_.uncleared_inputs.contains(buffer.port)});
        homes.push_back(id);
        bytes += round_up(buffer.byte_size(), kPage);
      } else {
        continue;
      }
      staged_bytes += element_count(*shape) * size_of(buffer.dtype);
    }
    place_buffers(workspace_->memory(bytes), homes);
    const int threads =
        threads_for(static_cast<double>(staged_bytes) / kBytesCopiedPerCycle, memory_.workspaces.threads());
    const auto for_each = [&](const std::vector<Staged>& tensors, const auto& work) {
      if (tensors.empty()) return;
      share_tasks(threads, std::ssize(tensors), [&](int /*thread*/, int64_t index) {
        work(tensors[index], memory_.buffers[tensors[index].buffer]);
      });
    };
    for_each(staged_inputs, [](const Staged& tensor, std::byte* whole) {
      tensor.corner.insert(whole, tensor.given, tensor.clears_padding);
    });
    run_steps();
    for_each(staged_outputs,
             [](const Staged& tensor, std::byte* whole) { tensor.corner.extract(tensor.given, whole); });
  }

  void place_buffers(std::byte* arena, const std::vector<BufferId>& behind) {
    for (size_t id = 0; id < plan_.buffers.size(); ++id) {
      if (plan_.buffers[id].space == Space::arena) memory_.buffers[id] = arena + plan_.buffers[id].offset;
    }
    std::byte* next = arena + arena_bytes_;
    for (const BufferId id : behind)
      memory_.buffers[id] = std::exchange(next, next + round_up(plan_.buffers[id].byte_size(), kPage));
  }

  const Plan& plan_;
  std::vector<std::vector<Kernel>> steps_;
  std::shared_ptr<CpuWorkspace> workspace_;
  int64_t arena_bytes_;
  Memory memory_;
  std::vector<BufferId> output_buffers_;
  std::shared_ptr<FaultRecord> faults_;
};

class CpuTimer final : public HostTimer {
 public:
  CpuTimer(const CpuProgram& program, std::vector<Tensor> inputs, std::vector<Tensor> outputs)
      : context_(program, std::make_shared<CpuWorkspace>(program.threads())),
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
  if (!workspace) workspace = std::make_shared<CpuWorkspace>(threads_);
  return std::make_unique<CpuContext>(*this, std::static_pointer_cast<CpuWorkspace>(workspace));
}

std::unique_ptr<Timer> CpuProgram::make_timer(std::vector<Tensor> inputs, std::vector<Tensor> outputs) const {
  return std::make_unique<CpuTimer>(*this, std::move(inputs), std::move(outputs));
}

}  // namespace outpace::cpu
