#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/disk_cache.h"
#include "base/files.h"
#include "plan/plan.h"
#include "plan/switches.h"
#include "plan/timer.h"

namespace outpace {

class FaultRecord;

// A dense row-major array in a device's memory, which for the CPU is the host's.
struct DeviceTensor {
  DType dtype = DType::f32;
  Shape shape;
  std::shared_ptr<std::byte> data;

  int64_t byte_size() const { return element_count(shape) * size_of(dtype); }
};

// Work on a device, in order. On the CPU it is done when a call returns. It belongs to one thread at a time.
class Queue {
 public:
  virtual ~Queue() = default;
  // Device memory for work in this queue. It may be released while that work is pending.
  virtual std::shared_ptr<std::byte> allocate(int64_t bytes) = 0;
  // Either side may be on the host. The host may read what it receives after `finish`.
  virtual void copy(void* to, const void* from, int64_t bytes) = 0;
  // One of the two is the leading corner of the other. What `from` does not cover becomes zeros.
  virtual void copy_corner(const DeviceTensor& to, const DeviceTensor& from) = 0;
  virtual void finish() = 0;
  virtual void* stream() const = 0;  // a CUstream, or null on the CPU
};

// The memory and streams for running a Program. It belongs to one thread at a time.
// Tensors are on the host, in graph order, with the plan's types and shapes; the caller allocates outputs.
// A tensor may also be smaller than the plan's, on up to four axes. It then stands for that one's leading
// corner. An input that has the address of the output that grows it is there already, and is not copied.
class Context {
 public:
  virtual ~Context() = default;
  virtual void run(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) = 0;
  // The same on the device's memory, without waiting. Successive calls may use different queues.
  virtual void enqueue(std::span<const DeviceTensor> inputs, std::span<const DeviceTensor> outputs,
                       Queue& queue) = 0;
  // Does now what would delay the first run, and keeps the memory for it from being given back.
  virtual void prepare() {}
  // A run does not fail with the plan's checks, but notes them here. It is null if the plan has none.
  virtual std::shared_ptr<FaultRecord> fault_record() const { return nullptr; }
};

struct ProgramSummary {
  int launches = 0;
  int64_t weight_bytes = 0, arena_bytes = 0, peak_live_bytes = 0;
  int kernels_compiled = 0, steps_tuned = 0;  // by this build, as opposed to found in a blob or the cache
  int64_t weight_bytes_prepared = 0;          // by this build, as opposed to shared with another program
  std::vector<std::string> tactics;           // for each step
  std::vector<std::string> notes;             // what the user should know about this build
};

// A back end's memory for contexts that are used one after another. It starts empty and grows with them.
using Workspace = std::shared_ptr<void>;

// A plan made runnable on one device. It is immutable, may be shared, and outlives its contexts.
class Program {
 public:
  virtual ~Program() = default;
  virtual const Plan& plan() const = 0;
  virtual const ProgramSummary& summary() const = 0;
  // A context that is cheap to make and to keep, as it may share memory with the workspace's others.
  virtual std::unique_ptr<Context> make_context_in(Workspace& workspace) const = 0;
  std::unique_ptr<Context> make_context() const {
    Workspace workspace;
    return make_context_in(workspace);
  }
  // Makes a context of its own and runs it once on these tensors, which are as for Context::run.
  virtual std::unique_ptr<Timer> make_timer(std::vector<Tensor> inputs,
                                            std::vector<Tensor> outputs) const = 0;
  // The tactics and machine code, with which the same plan builds again with no tuning or compiling.
  virtual std::string compiled_blob() const = 0;
  // The machine code alone, by names that follow from its source. Programs for many sizes share most of it.
  virtual std::map<std::string, std::string_view> kernel_code() const { return {}; }
};

// Says whether a GPU step is to take the tactic of that name. With a filter nothing is tuned: a step takes
// the first workable tactic that passes, or else its first guess. It is asked once for all steps that are
// alike.
using TacticFilter = std::function<bool(int step, const std::string& tactic)>;
using Progress = std::function<void(std::string_view phase, int done, int total)>;

struct BuildOptions {
  bool tune = true;
  bool dynamic_kernels = false;  // they take sizes as arguments, so that other shapes can use them too
  bool shares_weights = false;   // the CPU keeps what later programs need in order to find its packed weights
  bool is_awaited = false;       // by a call, whose context will record the CUDA graph
  DiskCache cache;
  Bytes blob;  // from Program::compiled_blob(); what does not fit this device or plan is ignored
  Switches switches;
  TacticFilter tactic_filter;  // may be empty
  Progress progress;           // likewise
};

// What a device sustains at one precision. No step is much faster than these allow.
struct DeviceLimits {
  double flops_per_second = 0;  // of convolutions and products
  double bytes_per_second = 0;  // of main memory
  double launch_seconds = 0;    // of a step that does next to nothing
};

class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::string device_name() const = 0;  // such as "NVIDIA H100 80GB HBM3"
  virtual Precision default_precision() const = 0;
  virtual bool has_tensor_cores() const = 0;
  // Fails if the device cannot compute at `precision`.
  virtual PlanOptions plan_options(Precision precision) const = 0;
  virtual DeviceLimits limits(Precision precision) const = 0;  // may take a moment to measure
  virtual std::unique_ptr<Program> build(Plan plan, const BuildOptions& options) const = 0;
  // Later builds need not compile this part of Program::kernel_code().
  virtual void adopt_kernel(const std::string& /*name*/, std::string_view /*code*/) const {}
  // On the caller's CUstream, where null is the default stream, or else on a new one.
  virtual std::unique_ptr<Queue> make_queue(std::optional<void*> stream) const = 0;
};

// A library or device, for the `env` command.
struct Component {
  std::string name;
  bool found = false;
  std::string version, location;
  std::string remedy;  // how to get it, if it is missing
};

}  // namespace outpace
