#include "cpu/product/finisher.h"
#include "cpu/product/methods.h"
#include "cpu/product/partition.h"
#include "cpu/product/tap_lists.h"

namespace outpace::cpu {
namespace {

constexpr int64_t kFloatsAhead = 512;

int64_t most_pixels(const Geometry& geometry, const ProductLoops& loops) {
  constexpr int64_t kBlockElements = 8192, kMostTiles = 16;
  const int64_t columns = std::min<int64_t>(geometry.groups, Finisher::kMostColumns);
  return std::clamp<int64_t>(kBlockElements / columns / loops.tile_rows, 1, kMostTiles) * loops.tile_rows;
}

// Blocks take whole rows of the image if those fit, because a cut through one leaves low tiles.
int64_t pixels_per_unit(const Geometry& geometry, const ProductLoops& loops) {
  return geometry.across.output <= most_pixels(geometry, loops) ? geometry.across.output : 1;
}

// The panels are single vectors of channels.
Workload workload_of(const Geometry& geometry, const ProductLoops& loops) {
  const int64_t unit = pixels_per_unit(geometry, loops);
  return {.rows = geometry.pixels() / unit,
          .panels = ceil_div(geometry.groups, loops.lanes),
          .most_rows = most_pixels(geometry, loops) / unit,
          .most_panels = Finisher::kMostColumns / loops.lanes,
          .row_cost = 2,
          .panel_cost = 1.0 / static_cast<double>(unit),
          .by_panels = geometry.groups > geometry.pixels()};
}

class Depthwise {
 public:
  explicit Depthwise(ConvJob job)
      : geometry_(job.geometry),
        weights_(std::move(job.weights)),
        loops_(*job.loops),
        words_(loops_.words(job.input.type)),
        ahead_(std::max<int64_t>(loops_.tile_rows, kFloatsAhead / geometry_.groups) *
               geometry_.across.stride * job.input.column_stride),
        unit_(pixels_per_unit(geometry_, loops_)),
        partition_(workload_of(geometry_, loops_), job.threads),
        taps_(geometry_, job.input, partition_.most_rows() * unit_, layout_),
        finisher_(std::move(job.epilogue), loops_, layout_, geometry_.groups, partition_.most_rows() * unit_,
                  partition_.most_panels() * loops_.lanes) {}

  int64_t tasks() const { return partition_.count(); }
  int64_t workspace_bytes() const { return layout_.bytes(); }

  void run(const Memory& memory, std::byte* workspace, int64_t index) const {
    const Task task = partition_[index];
    const Range pixels = {task.rows.begin * unit_, task.rows.end * unit_};
    taps_.locate(memory, workspace, pixels);
    const Finisher::Block block(finisher_, memory, workspace, pixels.size());
    for_each_run(geometry_, pixels, [&](const Run& run) { block.locate(run); });
    const auto convolve = [&](int64_t channel, int64_t channels, const Sink& sink) {
      taps_.for_each_part(workspace, pixels, [&](const float* const* starts, int first_row, int rows) {
        words_.depthwise({starts, taps_.strands(), first_row, rows, channel, static_cast<int>(channels),
                          memory.floats(weights_) + channel, taps_.tap_stride(), ahead_},
                         sink);
      });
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
  int64_t ahead_;
  int64_t unit_;  // pixels in a row of the partition
  Partition partition_;
  WorkspaceLayout layout_;
  TapLists taps_;
  Finisher finisher_;
};

}  // namespace

bool suits_depthwise(const Geometry& geometry, const ProductLoops& loops) {
  return geometry.channels == 1 && geometry.filters == 1 && geometry.groups >= std::max(loops.lanes, 2);
}

Kernel depthwise_kernel(ConvJob job) { return conv_kernel<Depthwise>("depthwise", std::move(job)); }

}  // namespace outpace::cpu
