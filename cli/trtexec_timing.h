#pragma once

#include <vector>

#include "measure/recorded_run.h"

namespace outpace::cli::trtexec {

struct TimingOptions {
  double warm_up_ms = 0, duration_s = 0, idle_ms = 0;
  int iterations = 1, streams = 1;  // the iterations, like the duration, are a lower bound for each stream
  bool transfers = true;
  bool overlaps_copies = false;  // whether the device can copy while it computes
};

// Milliseconds. The phases follow each other from `start`, which counts from the start of the warm-up.
struct Query {
  double start = 0, enqueue = 0, copy_in = 0, compute = 0, copy_out = 0, latency = 0;
};

struct Trace {
  std::vector<Query> queries;  // by their start
  int warm_up_queries = 0;
  double wall_seconds = 0;
  std::vector<Tensor> outputs;
};

Trace time_queries(const RecordedRun& run, const TimingOptions& options);

// The milliseconds of one step of the plan.
struct LayerTime {
  double average = 0, median = 0, percentage = 0;
};

struct LayerProfile {
  int runs = 0;
  std::vector<LayerTime> layers;
};

LayerProfile profile_layers(const RecordedRun& run, int least_runs);

}  // namespace outpace::cli::trtexec
