#include "cuda/runtime/step_times.h"

#include "base/statistics.h"
#include "base/stopwatch.h"
#include "cuda/driver/device_graph.h"

// An event between two kernels costs microseconds and ends their overlap. So a step's time is taken as
// that of the pair it forms with the step before, less that of the step before alone. The events'
// cost cancels, and three graphs of the whole run cover every step, with its real data and caches.
namespace outpace::cuda {
namespace {

constexpr double kMillisecondsPerGraph = 500;

Command marker(const Event& event) {
  return {[event](CUstream stream) {
    check(driver().cuEventRecordWithFlags(event.get(), stream, CU_EVENT_RECORD_EXTERNAL), "record an event");
  }};
}

// Times the spans of `length` steps that start at `first`, `first + length` and so on, into `times[start]`.
void time_spans(const Stream& stream, const std::vector<Commands>& steps, bool programmatic, int runs,
                size_t first, size_t length, std::vector<double>& times) {
  if (first + length > steps.size()) return;
  std::vector<Commands> marked = steps;
  marked.emplace_back();
  const std::vector<Event> marks((steps.size() - first) / length + 1);
  for (size_t index = 0; index < marks.size(); ++index) {
    Commands& commands = marked[first + index * length];
    commands.insert(commands.begin(), marker(marks[index]));
  }
  const DeviceGraph graph(stream, marked, {{}, programmatic});
  graph.launch(stream);

  std::vector<std::vector<double>> samples(marks.size() - 1);
  const Stopwatch stopwatch;
  do {
    graph.launch(stream);
    stream.finish("time the model's steps");
    for (size_t span = 0; span < samples.size(); ++span)
      samples[span].push_back(marks[span + 1].milliseconds_since(marks[span]));
  } while (--runs > 0 && stopwatch.milliseconds() < kMillisecondsPerGraph);
  for (size_t span = 0; span < samples.size(); ++span)
    times[first + span * length] = distribution_of(samples[span]).median;
}

}  // namespace

std::vector<double> measure_steps(const Stream& stream, const std::vector<Commands>& steps, bool programmatic,
                                  int runs) {
  std::vector<double> alone(steps.size()), paired(steps.size());
  time_spans(stream, steps, programmatic, runs, 0, 1, alone);
  if (steps.size() < 2) return alone;
  time_spans(stream, steps, programmatic, runs, 0, 2, paired);
  time_spans(stream, steps, programmatic, runs, 1, 2, paired);

  std::vector<double> times(steps.size()), overheads;
  for (size_t step = 1; step < steps.size(); ++step) {
    times[step] = paired[step - 1] - alone[step - 1];
    overheads.push_back(alone[step] - times[step]);
  }
  times[0] = alone[0] - distribution_of(overheads).median;
  for (double& time : times) time = std::max(time, 0.0);
  return times;
}

}  // namespace outpace::cuda
