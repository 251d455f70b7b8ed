#include <algorithm>

#include "base/error.h"
#include "base/spelling.h"
#include "report/explain/finding_list.h"
#include "report/explain/findings.h"

namespace outpace {
namespace {

constexpr double kMostMsOfASync = 0.05;

// The stake is the time of a run that its steps do not account for, as far as the syncs can have caused it.
void find_syncs(const Explanation& explanation, int64_t segment_runs, FindingList& list) {
  const std::vector<HostSync>& syncs = explanation.benchmark->syncs;
  if (syncs.empty()) return;
  Finding finding{.kind = "cuts",
                  .ms = std::clamp(explanation.ms - explanation.serial_ms, 0.0,
                                   kMostMsOfASync * static_cast<double>(segment_runs))};
  for (int node = 0; node < std::ssize(explanation.nodes); ++node) {
    const auto is_here = [&](const HostSync& sync) {
      return sync.origin.name == explanation.nodes[node].name;
    };
    if (std::ranges::any_of(syncs, is_here)) finding.nodes.push_back(node);
  }
  const std::string& op = syncs[0].origin.op_type;
  const bool selects = op == "NonZero" || op == "Compress" || op == "Unique" || op == "NonMaxSuppression";
  const std::string text =
      fmt::format("A run is cut into {} at {}, first at the {} because {}.", counted(segment_runs, "segment"),
                  counted(finding.nodes.size(), "node"), op, syncs[0].reason);
  list.insist(std::move(finding), text,
              selects ? "Fixed sizes with a mask, as TopK and Where give, need no cut." : "");
}

void find_planning(const Traffic& traffic, FindingList& list) {
  const std::string compiling =
      traffic.kernels_compiled > 0
          ? fmt::format(", and compiled {}", counted(traffic.kernels_compiled, "kernel"))
          : "";
  list.add({.kind = "planning", .ms = traffic.planning_ms},
           fmt::format("{} of {} of varied sizes had to plan{}. In the mean that is {} of a call's {} ms.",
                       traffic.first_meetings, counted(traffic.latency.samples, "call"), compiling,
                       rounded(traffic.planning_ms), rounded(traffic.latency.mean)),
           traffic.obstacle.empty()
               ? "Give --shape with ranges, as in 1..8x1..512, to do that in the build."
               : fmt::format("Outpace plans each size by itself, because of {}. Pad the inputs to a few "
                             "sizes, and declare those.",
                             traffic.obstacle));
}

void find_copies(const Explanation& explanation, bool has_caches, FindingList& list) {
  constexpr double kCopiesPercent = 25;
  const double in_ms = explanation.benchmark->copy_in.median, out_ms = explanation.benchmark->copy_out.median;
  if (explanation.percent(in_ms + out_ms) <= kCopiesPercent) return;
  list.add({.kind = "copies", .ms = in_ms + out_ms},
           fmt::format(
               "{}: inputs take {} ms to reach the device and outputs {} ms to leave it, on top of the run.",
               in_ms + out_ms > explanation.ms ? "Bound by copies" : "Copies are slow", rounded(in_ms),
               rounded(out_ms)),
           has_caches ? "A state keeps the caches on the device."
                      : "Keep the tensors on the device, or overlap the copies with other runs. --try "
                        "measures narrower ones.");
}

void find_noise(const Explanation& explanation, int64_t segment_runs, FindingList& list) {
  const Benchmark& benchmark = *explanation.benchmark;
  const double ms = unstable_ms(benchmark, explanation.limits, segment_runs);
  if (ms == 0) return;
  list.add(
      {.kind = "unstable", .ms = ms},
      fmt::format("Timing is unstable: one run in ten takes {} ms or more, the steps alone take {} ms, and a "
                  "run with its copies {} ms.",
                  rounded(benchmark.compute.p90), rounded(explanation.serial_ms),
                  rounded(benchmark.latency.median)),
      "Stop other work on the device, check that it is not throttled, and raise --duration.");
}

}  // namespace

double unstable_ms(const Benchmark& benchmark, const DeviceLimits& limits, int64_t segment_runs) {
  constexpr double kUnstableShare = 0.15, kLaunchesPerStart = 10;
  // Overlap makes a run shorter than its steps. Only starting it and its syncs make it longer.
  double steps_ms = kLaunchesPerStart * limits.launch_seconds * 1e3 +
                    kMostMsOfASync * static_cast<double>(segment_runs - 1);
  for (const StepProfile& step : benchmark.steps) steps_ms += step.microseconds / 1e3;
  const double run_ms = benchmark.compute.median;
  const double gap_ms =
      std::max({benchmark.compute.p90 - run_ms, run_ms - steps_ms, run_ms - benchmark.latency.median});
  return gap_ms > kUnstableShare * run_ms ? gap_ms : 0;
}

void find_in_timing(const Explanation& explanation, const Compilation& compilation, FindingList& list) {
  find_syncs(explanation, compilation.segment_runs, list);
  if (explanation.benchmark->traffic) find_planning(*explanation.benchmark->traffic, list);
  find_copies(explanation, compilation.has_caches, list);
  find_noise(explanation, compilation.segment_runs, list);
}

}  // namespace outpace
