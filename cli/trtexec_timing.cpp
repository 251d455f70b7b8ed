#include "trtexec_timing.h"

#include <algorithm>
#include <functional>
#include <future>
#include <thread>

#include "base/statistics.h"
#include "base/stopwatch.h"
#include "engine/execution_context.h"

namespace outpace::cli::trtexec {
namespace {

constexpr double kResidentBatchMs = 50;
constexpr int kLargestResidentBatch = 256, kProfileBatches = 5, kLargestProfileBatch = 200;

// One context, used by one thread at a time.
class QueryStream {
 public:
  QueryStream(const RecordedRun& run, const TimingOptions& options)
      : trace{.outputs = allocate_outputs(run.plan())},
        options_(options),
        timer_(run.make_timer(trace.outputs)) {}

  void warm_up(const Stopwatch& clock) {
    do {
      last_ = timer_->time_call();
      ++trace.warm_up_queries;
    } while (clock.seconds() * 1e3 < options_.warm_up_ms);
  }

  void measure(const Stopwatch& clock) {
    const Stopwatch elapsed;
    while (trace.queries.size() < options_.iterations || elapsed.seconds() < options_.duration_s) {
      if (!trace.queries.empty())
        std::this_thread::sleep_for(std::chrono::duration<double, std::milli>(options_.idle_ms));
      const double start = clock.seconds() * 1e3;
      options_.transfers ? add_whole_query(start) : add_resident_queries(start);
    }
  }

  // The first call allocates, so it must come before any that is timed.
  void run_overlapped(size_t runs) { timer_->time_pipeline(static_cast<int>(runs)); }

  Trace trace;

 private:
  void add_whole_query(double start) {
    const RunTiming run = timer_->time_call();
    trace.queries.push_back({start, run.enqueue, run.copy_in, run.compute, run.copy_out,
                             run.copy_in + run.compute + run.copy_out});
  }

  // Submitting takes as long as it did in the warm-up, where it is timed.
  void add_resident_queries(double start) {
    const double fitting = options_.idle_ms > 0 ? 1 : kResidentBatchMs / std::max(last_.compute, 1e-6);
    for (const double compute :
         timer_->time_compute(static_cast<int>(std::clamp<double>(fitting, 1, kLargestResidentBatch)))) {
      trace.queries.push_back({start, last_.enqueue, 0, compute, 0, compute});
      start += compute;
    }
  }

  const TimingOptions& options_;
  std::unique_ptr<Timer> timer_;
  RunTiming last_;
};

// Gives the seconds until all are done.
double on_every_stream(std::vector<QueryStream>& streams, const std::function<void(QueryStream&)>& work) {
  const Stopwatch stopwatch;
  std::vector<std::future<void>> others;
  for (size_t i = 1; i < streams.size(); ++i)
    others.push_back(std::async(std::launch::async, work, std::ref(streams[i])));
  work(streams.front());
  for (std::future<void>& other : others) other.get();
  return stopwatch.seconds();
}

}  // namespace

Trace time_queries(const RecordedRun& run, const TimingOptions& options) {
  std::vector<QueryStream> streams;
  streams.reserve(options.streams);
  while (streams.size() < options.streams) streams.emplace_back(run, options);
  const Stopwatch clock;
  on_every_stream(streams, [&](QueryStream& stream) { stream.warm_up(clock); });
  Trace all;
  all.wall_seconds = on_every_stream(streams, [&](QueryStream& stream) { stream.measure(clock); });
  // Those queries ran one after another. trtexec's throughput is that of queries whose copies overlap
  // compute.
  if (options.overlaps_copies && options.transfers && options.idle_ms == 0) {
    on_every_stream(streams, [](QueryStream& stream) { stream.run_overlapped(2); });
    all.wall_seconds = on_every_stream(
        streams, [](QueryStream& stream) { stream.run_overlapped(stream.trace.queries.size()); });
  }
  for (const QueryStream& stream : streams) {
    all.queries.insert(all.queries.end(), stream.trace.queries.begin(), stream.trace.queries.end());
    all.warm_up_queries += stream.trace.warm_up_queries;
  }
  std::ranges::sort(all.queries, {}, &Query::start);
  all.outputs = streams.front().trace.outputs;
  return all;
}

LayerProfile profile_layers(const RecordedRun& run, int least_runs) {
  const std::unique_ptr<Timer> timer = run.make_timer(allocate_outputs(run.plan()));
  const int runs =
      std::min<int>(static_cast<int>(ceil_div(least_runs, kProfileBatches)), kLargestProfileBatch);
  std::vector<std::vector<double>> samples(run.plan().steps.size());
  for (int batch = 0; batch < kProfileBatches; ++batch) {
    const std::vector<double> times = timer->time_steps(runs);
    for (size_t step = 0; step < samples.size(); ++step) samples[step].push_back(times.at(step));
  }
  LayerProfile profile{runs * kProfileBatches};
  double total = 0;
  for (const std::vector<double>& times : samples) {
    const Distribution distribution = distribution_of(times);
    profile.layers.push_back({distribution.mean, distribution.median});
    total += distribution.mean;
  }
  for (LayerTime& layer : profile.layers) layer.percentage = total > 0 ? 100 * layer.average / total : 0;
  return profile;
}

}  // namespace outpace::cli::trtexec
