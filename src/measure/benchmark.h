#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/statistics.h"
#include "build/accuracy.h"
#include "build/built_engine.h"
#include "measure/step_profile.h"
#include "measure/traffic.h"

namespace outpace {

struct BenchmarkOptions {
  double seconds = 1;  // of all phases together, unless a slow model's fewest runs take longer
  bool steps = false;
  std::optional<double> tolerance;
};

// Times are in milliseconds a run.
struct Benchmark {
  std::string model, device, precision;
  std::vector<TensorInfo> inputs;
  bool has_generated_inputs = false;  // for the caller to say
  std::vector<std::string> notes;
  double build_seconds = 0;
  ProgramSummary summary;
  std::vector<HostSync> syncs;
  int64_t flops = 0, peak_host_bytes = 0;

  double first_call = 0;  // making a context and running it once
  Distribution compute;   // back to back, with inputs and outputs on the device
  Distribution copy_in, copy_out, enqueue, latency;
  Distribution pipelined;  // each sample is the mean of a batch of runs whose copies overlap compute
  double throughput = 0;   // pipelined runs a second

  std::vector<StepProfile> steps;
  std::vector<OutputCheck> outputs;  // if expected ones were given
  std::optional<Traffic> traffic;    // if the caller has timed any
};

// Takes inputs as Signature::bind does, and `expected` in graph order or empty.
Benchmark run_benchmark(const std::string& name, const BuiltEngine& built,
                        const std::vector<NamedTensor>& inputs, const std::vector<Tensor>& expected,
                        const BenchmarkOptions& options);

// For the engine's default shapes.
std::vector<NamedTensor> sample_inputs_for(const Engine& engine);

}  // namespace outpace
