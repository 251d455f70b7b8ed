#include "measure/benchmark.h"

#include <algorithm>
#include <fstream>

#include "base/stopwatch.h"
#include "build/sample_inputs.h"
#include "engine/execution_context.h"
#include "measure/recorded_run.h"

namespace outpace {
namespace {

// Shares of the duration. The profile of steps comes on top.
constexpr double kWarmUpShare = 0.15, kComputeShare = 0.35, kLatencyShare = 0.3, kPipelineShare = 0.2;
constexpr double kStepsShare = 0.2;

constexpr int kFewestSamples = 3, kMostSamples = 200'000;
constexpr int kLargestBatch = 256;
constexpr double kLongestBatchSeconds = 0.05;  // so that a wrong estimate overruns the duration little
constexpr int kPipelineBatches = 3;
constexpr int kFewestPipelined = 16;  // runs in one sample

// getrusage would include the peak of the process that started this one.
int64_t peak_host_bytes() {
  std::ifstream status("/proc/self/status");
  std::string word;
  int64_t kibibytes = 0;
  while (status >> word) {
    if (word == "VmHWM:" && status >> kibibytes) break;
  }
  return kibibytes * 1024;
}

int runs_within(double seconds, double seconds_per_run, int fewest, int most) {
  const double runs = seconds / std::max(seconds_per_run, 1e-9);
  return static_cast<int>(std::clamp<double>(runs, fewest, most));
}

// Runs batches for about `seconds`, each sized by the time that the last one took.
Distribution time_compute(Timer& timer, double seconds, int fewest) {
  const Stopwatch stopwatch;
  std::vector<double> samples;
  int runs = fewest;
  while (runs >= fewest && samples.size() < kMostSamples) {
    const double start = stopwatch.seconds();
    const std::vector<double> batch = timer.time_compute(runs);
    samples.insert(samples.end(), batch.begin(), batch.end());
    const double now = stopwatch.seconds(), seconds_per_run = (now - start) / runs;
    const int most = runs_within(kLongestBatchSeconds, seconds_per_run, fewest, kLargestBatch);
    runs = runs_within(seconds - now, seconds_per_run, 0, most);
  }
  return distribution_of(std::move(samples));
}

void time_latency(Timer& timer, double seconds, Benchmark& result) {
  const Stopwatch stopwatch;
  std::vector<RunTiming> timings;
  while (timings.size() < kFewestSamples ||
         (stopwatch.seconds() < seconds && timings.size() < kMostSamples)) {
    timings.push_back(timer.time_call());
  }
  const auto column = [&](double RunTiming::*field) {
    std::vector<double> samples;
    samples.reserve(timings.size());
    for (const RunTiming& timing : timings) samples.push_back(timing.*field);
    return distribution_of(std::move(samples));
  };
  result.copy_in = column(&RunTiming::copy_in);
  result.copy_out = column(&RunTiming::copy_out);
  result.enqueue = column(&RunTiming::enqueue);
  result.latency = column(&RunTiming::latency);
}

// Needs the latency. A slow model gets one long batch rather than several short ones.
void time_pipeline(Timer& timer, double seconds, Benchmark& result) {
  const int runs = runs_within(seconds, result.latency.mean / 1e3, kFewestSamples, kMostSamples);
  const int batches = std::clamp(runs / kFewestPipelined, 1, kPipelineBatches);
  const int runs_per_batch = runs / batches;
  std::vector<double> samples(batches);
  for (double& sample : samples) sample = timer.time_pipeline(runs_per_batch) * 1e3 / runs_per_batch;
  result.pipelined = distribution_of(std::move(samples));
  result.throughput = result.pipelined.median > 0 ? 1e3 / result.pipelined.median : 0;
}

}  // namespace

Benchmark run_benchmark(const std::string& name, const BuiltEngine& built,
                        const std::vector<NamedTensor>& inputs, const std::vector<Tensor>& expected,
                        const BenchmarkOptions& options) {
  const Engine& engine = *built.engine;
  const Stopwatch planning;  // takes time only for shapes that were not declared
  const RecordedRun run(engine, engine.signature().bind(inputs));
  Benchmark result{.model = name,
                   .device = engine.backend().device_name(),
                   .precision = engine.precision_name(),
                   .inputs = run.plan().inputs,
                   .notes = built.notes,
                   .build_seconds = built.seconds + planning.seconds(),
                   .summary = run.summary(),
                   .syncs = run.syncs()};
  for (const Step& step : run.plan().steps) result.flops += step.flops;

  const std::vector<Tensor> outputs = allocate_outputs(run.plan());
  const Stopwatch first_call;
  const std::unique_ptr<Timer> timer = run.make_timer(outputs);
  result.first_call = first_call.milliseconds();

  time_compute(*timer, options.seconds * kWarmUpShare, 1);
  result.compute = time_compute(*timer, options.seconds * kComputeShare, kFewestSamples);
  time_latency(*timer, options.seconds * kLatencyShare, result);
  // Outputs are checked after many runs, which shows a run that depends on what the last one left.
  if (!expected.empty()) {
    result.outputs = check_outputs(named_outputs(engine.source(), outputs), expected,
                                   {engine.precision(), limit_against_data(engine, options.tolerance)});
  }
  time_pipeline(*timer, options.seconds * kPipelineShare, result);
  if (options.steps) {
    const int runs =
        runs_within(options.seconds * kStepsShare, result.compute.mean / 1e3, kFewestSamples, kLargestBatch);
    result.steps = profile_steps(run, *timer, runs);
  }
  result.peak_host_bytes = peak_host_bytes();
  return result;
}

std::vector<NamedTensor> sample_inputs_for(const Engine& engine) {
  return sample_inputs(onnx::import_until_read(engine.source(), engine.default_shapes()));
}

}  // namespace outpace
