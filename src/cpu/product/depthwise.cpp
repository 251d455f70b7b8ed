#include "cpu/product/finisher.h"
#include "cpu/product/methods.h"
#include "cpu/product/partition.h"
#include "cpu/product/tasks.h"
#include "cpu/product/windows.h"

namespace outpace::cpu {
namespace {

constexpr int64_t kFloatsAhead = 512;

std::vector<int> leading_taps_of(const Geometry& geometry) {
  const auto leads = [](const Sweep& sweep, int64_t tap) { return tap + sweep.stride >= sweep.taps; };
  std::vector<int> taps;
  for (int tap = 0; tap < geometry.taps(); ++tap) {
    if (leads(geometry.down, tap / geometry.across.taps) &&
        leads(geometry.across, tap % geometry.across.taps))
      taps.push_back(tap);
  }
  return taps;
}

// The panels are single vectors of channels.
Workload workload_of(const Geometry& geometry, const ProductLoops& loops) {
  constexpr int64_t kBlockElements = 8192, kMostTiles = 16;
  const int64_t columns = std::min<int64_t>(geometry.groups, Finisher::kMostColumns);
  return {.rows = geometry.pixels(),
          .panels = ceil_div(geometry.groups, loops.lanes),
          .most_rows = std::clamp<int64_t>(kBlockElements / columns / loops.tile_rows, 1, kMostTiles) *
                       loops.tile_rows,
          .most_panels = Finisher::kMostColumns / loops.lanes,
          .row_cost = 2,
          .panel_cost = 1,
          .by_panels = geometry.groups > geometry.pixels()};
}

class Depthwise {
 public:
  explicit Depthwise(ConvJob job)
      : geometry_(job.geometry),
        weights_(std::move(job.weights)),
        loops_(*job.loops),
        words_(loops_.words(job.input.in_pairs)),
        windows_(geometry_, job.input),
        leading_taps_(leading_taps_of(geometry_)),
        ahead_(std::max<int64_t>(loops_.tile_rows, kFloatsAhead / geometry_.groups) *
               geometry_.across.stride * job.input.column_stride),
        partition_(workload_of(geometry_, loops_), job.threads),
        finisher_(std::move(job.epilogue), loops_, layout_, geometry_.groups, partition_.most_rows(),
                  partition_.most_panels() * loops_.lanes) {
    windows_.reserve(layout_, partition_.most_rows());
  }

  int64_t tasks() const { return partition_.count(); }
  int64_t workspace_bytes() const { return layout_.bytes(); }

  void run(const Memory& memory, std::byte* workspace, int64_t index) const {
    const Task task = partition_[index];
    const auto rows = static_cast<int>(task.rows.size());
    const float* const* starts = windows_.locate(memory, workspace, task.rows);
    const Finisher::Block block(finisher_, memory, workspace, rows);
    for_each_run(geometry_, task.rows, [&](const Run& run) { block.locate(run); });
    const auto convolve = [&](int64_t channel, int64_t channels, const Sink& sink) {
      words_.depthwise({{starts, rows, windows_.segments(), channel},
                        static_cast<int>(channels),
                        memory.floats(weights_) + channel,
                        geometry_.groups,
                        leading_taps_,
                        ahead_},
                       sink);
    };
    const int64_t lanes = loops_.lanes;
    const int64_t first = task.panels.begin * lanes;
    const int64_t channels = std::min(task.panels.end * lanes, geometry_.groups) - first;
    const int64_t rest = loops_.has_masks ? 0 : channels % lanes;
    if (channels > rest) {
      block.produce(first, channels - rest,
                    [&](const Sink& sink) { convolve(first, channels - rest, sink); });
    }
    if (rest == 0) return;
    // The last vector ends with the channels, and its first lanes land in the unused ones of the row before.
    block.produce(geometry_.groups - rest, rest, [&](Sink sink) {
      sink.block -= lanes - rest;
      convolve(geometry_.groups - lanes, lanes, sink);
    });
  }

 private:
  Geometry geometry_;
  View weights_;
  const ProductLoops& loops_;
  const WordLoops& words_;
  Windows windows_;
  std::vector<int> leading_taps_;
  int64_t ahead_;
  Partition partition_;
  WorkspaceLayout layout_;
  Finisher finisher_;
};

}  // namespace

bool suits_depthwise(const Geometry& geometry, const ProductLoops& loops) {
  return geometry.channels == 1 && geometry.filters == 1 && geometry.groups >= std::max(loops.lanes, 2);
}

Kernel depthwise_kernel(ConvJob job) {
  const int threads = job.threads;
  return kernel_of("depthwise", std::make_shared<const Depthwise>(std::move(job)), threads);
}

}  // namespace outpace::cpu
