#include "measure/traffic.h"

#include <random>

#include "base/stopwatch.h"
#include "build/sample_inputs.h"
#include "engine/execution_context.h"
#include "engine/shape_ranges.h"

namespace outpace {

Traffic time_traffic(const std::shared_ptr<const Engine>& engine, std::string source,
                     const CallSource& next) {
  ExecutionContext context(engine, OnFault::ignore);
  context.prepare_ranges();
  const BuildCounters& counters = engine->counters();
  const int64_t kernels_before = counters.kernels_compiled;
  Traffic traffic{std::move(source)};
  std::vector<double> times;
  while (const std::optional<std::vector<NamedTensor>> inputs = next()) {
    const auto run = [&] { context.run(*inputs); };
    const int64_t plans_before = counters.plans_built;
    times.push_back(milliseconds_of(run));
    if (counters.plans_built == plans_before) continue;
    ++traffic.first_meetings;
    traffic.planning_ms += std::max(times.back() - milliseconds_of(run), 0.0);
    const Signature& signature = engine->signature();
    traffic.obstacle =
        engine->obstacle_to_padding(signature.shapes_of(signature.bind(*inputs))).value_or(traffic.obstacle);
  }
  if (times.empty()) fail(ErrorKind::bad_input, "{} gave no call that the model takes.", traffic.source);
  traffic.planning_ms /= static_cast<double>(times.size());
  traffic.kernels_compiled = counters.kernels_compiled - kernels_before;
  traffic.latency = distribution_of(std::move(times));
  return traffic;
}

// Many models take only multiples of some number, so sizes that do not fit are rounded until they do.
Traffic time_ranges(const std::shared_ptr<const Engine>& engine) {
  constexpr int kCalls = 100;
  constexpr int64_t kLargestMultiple = 128;
  const std::vector<ShapeRange>& ranges = engine->options().ranges;
  std::mt19937_64 random(0);
  int drawn = 0;
  return time_traffic(engine, "the ranges", [&]() -> std::optional<std::vector<NamedTensor>> {
    while (drawn < kCalls) {
      const ShapeRange& range = ranges[drawn++ % ranges.size()];
      for (int64_t multiple = 1; multiple <= kLargestMultiple; multiple *= 2) {
        try {
          return sample_inputs(engine->source(), drawn_from(range, engine->signature(), multiple, random));
        } catch (const Error& error) {
          if (error.kind() != ErrorKind::invalid_model && error.kind() != ErrorKind::bad_input) throw;
        }
      }
    }
    return std::nullopt;
  });
}

}  // namespace outpace
