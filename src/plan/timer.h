#pragma once

#include <vector>

#include "base/stopwatch.h"

namespace outpace {

// Milliseconds of one run on host tensors. A GPU's copies and compute are timed by device events.
struct RunTiming {
  double copy_in = 0, compute = 0, copy_out = 0, enqueue = 0, latency = 0;
};

// Repeats one run in several ways, to time it. It belongs to one thread at a time.
class Timer {
 public:
  virtual ~Timer() = default;

  // One run from and to host memory.
  virtual RunTiming time_call() = 0;
  // Milliseconds of each of `runs` runs back to back, with inputs and outputs staying on the device.
  virtual std::vector<double> time_compute(int runs) = 0;
  // Seconds for `runs` runs from and to host memory, with copies overlapping compute in a full pipeline.
  virtual double time_pipeline(int runs) = 0;
  // For each step, its milliseconds within a whole run.
  virtual std::vector<double> time_steps(int runs) = 0;
};

// For runs in which the host takes part: they go by its clock, and do not overlap.
class HostTimer : public Timer {
 public:
  std::vector<double> time_compute(int runs) override {
    std::vector<double> samples(runs);
    for (double& sample : samples) sample = milliseconds_of([&] { compute(); });
    return samples;
  }

  double time_pipeline(int runs) override {
    double milliseconds = 0;
    for (int done = 0; done < runs; ++done) milliseconds += time_call().latency;
    return milliseconds / 1e3;
  }

 protected:
  virtual void compute() = 0;  // one run on the device's memory, to its end
};

}  // namespace outpace
