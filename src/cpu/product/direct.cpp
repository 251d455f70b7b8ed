#include "cpu/product/bundles.h"
#include "cpu/product/byte_operands.h"
#include "cpu/product/finisher.h"
#include "cpu/product/methods.h"
#include "cpu/product/panels.h"
#include "cpu/product/partition.h"
#include "cpu/product/windows.h"

namespace outpace::cpu {
namespace {

// A part of the depth, over which a block's rows stay in the second-level cache while the panels pass.
struct Stretch {
  int first_segment, segments;
  Range channels;  // of each segment
  int64_t start;   // in the whole depth

  int64_t depth() const { return segments * channels.size(); }
};

std::vector<Stretch> stretches_of(const Windows& windows) {
  constexpr int64_t kDeepestStretch = 512;
  std::vector<Stretch> stretches;
  const int64_t pieces = ceil_div(windows.depth(), kDeepestStretch);
  const int64_t bundles =
      ceil_div(windows.segments(), std::max<int64_t>(kDeepestStretch / windows.depth(), 1));
  for (int64_t bundle = 0; bundle < bundles; ++bundle) {
    const Range segments = even_part(windows.segments(), bundles, bundle);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const auto bound = [&](int64_t at) {
        return std::min(round_up(windows.depth() * at / pieces, kMaxLanes), windows.depth());
      };
      stretches.push_back({static_cast<int>(segments.begin),
                           static_cast<int>(segments.size()),
                           {bound(piece), bound(piece + 1)},
                           segments.begin * windows.depth() + bound(piece)});
    }
  }
  return stretches;
}

// Weights that stay in the cache anyway need no high blocks, so those can span whole rows of the result.
// Rows of little work make high blocks again, or taking and locating a block would cost as much as its
// products.
Workload workload_of(const Geometry& geometry, const Panels& panels) {
  constexpr int64_t kFewWeights = 32768, kLeastProducts = 400000;
  const int64_t weights = std::max<int64_t>(geometry.depth() * geometry.filters, 1);
  const bool are_few = weights <= kFewWeights;
  return {.groups = geometry.groups,
          .rows = geometry.pixels(),
          .panels = panels.count(),
          .most_rows = are_few ? std::clamp<int64_t>(round_up(kLeastProducts / weights, 24), 48, 384) : 144,
          .most_panels = (are_few ? 1024 : 384) / panels.width(0),
          .row_cost = 0.25,
          .panel_cost = 3,
          .by_panels = geometry.filters > geometry.pixels()};
}

// An indirect matrix product: the rows of its left operand are the windows, wherever those lie.
class Direct {
 public:
  explicit Direct(ConvJob job)
      : geometry_(job.geometry.in_words(job.input.per_word())),
        bundle_{job.geometry.channels / job.bundle, job.geometry.filters / job.bundle, job.bundle,
                job.input.in_pairs()},
        weights_in_a_word_(job.input.type == DType::i16 ? 2 : 1),
        pixel_stride_(job.input.column_stride * geometry_.across.stride),
        weights_(std::move(job.weights)),
        excess_(std::move(job.excess)),
        loops_(*job.loops),
        words_(loops_.words(job.input.type)),
        panels_(geometry_, loops_.lanes),
        windows_(geometry_, job.input),
        padding_(job.skips_padding ? windows_.padding() : nullptr),
        stretches_(stretches_of(windows_)),
        partition_(workload_of(geometry_, panels_), job.threads),
        finisher_(std::move(job.epilogue), loops_, layout_, geometry_.groups * geometry_.filters,
                  partition_.most_rows(),
                  int64_t{loops_.panel_width()} * (geometry_.pixels() == 1 ? kPanelsAtOnce : 1)) {
    windows_.reserve(layout_, partition_.most_rows());
    if (stretches_.size() > 1 || bundle_.groups > 1)
      sums_ =
          layout_.reserve<float>(partition_.most_rows() * partition_.most_panels() * loops_.panel_width());
  }

  int64_t tasks() const { return partition_.count(); }
  int64_t workspace_bytes() const { return layout_.bytes(); }

  void run(const Memory& memory, std::byte* workspace, int64_t index) const {
    Task task = partition_[index];
    const float* const* starts = windows_.locate(memory, workspace, task.rows);
    const Finisher::Block block(finisher_, memory, workspace, task.rows.size());
    for_each_run(geometry_, task.rows, [&](const Run& run) { block.locate(run); });
    const Operands operands{starts, memory.floats(weights_), excess_ ? memory.floats(*excess_) : nullptr,
                            sums_.in(workspace), block};
    if (geometry_.pixels() == 1 && !excess_) multiply_row(operands, task);
    multiply(operands, task, partition_[(index + 1) % tasks()]);
    if (bundle_.groups > 1) finish_bundle(operands, task);
  }

 private:
  struct Operands {
    const float* const* starts;
    const float *weights, *excess;
    float* sums;
    const Finisher::Block& block;
  };

  // Leaves in the task the panels that it cannot take.
  void multiply_row(const Operands& of, Task& task) const {
    const int64_t width = loops_.panel_width();
    for (int64_t& panel = task.panels.begin;
         task.panels.size() >= kPanelsAtOnce && panels_.filters(panel + kPanelsAtOnce - 1) == width;
         panel += kPanelsAtOnce) {
      of.block.produce(panels_.first_filter(task.group, panel), kPanelsAtOnce * width, [&](const Sink& sink) {
        words_.multiply_row({of.starts, 1, windows_.segments(), task.group * geometry_.channels},
                            static_cast<int>(windows_.depth()),
                            of.weights + panels_.start(task.group, panel) / weights_in_a_word_, sink);
      });
    }
  }

  void multiply(const Operands& of, const Task& task, const Task& next) const {
    const auto rows = static_cast<int>(task.rows.size());
    for (size_t i = 0; i < stretches_.size(); ++i) {
      const Stretch& stretch = stretches_[i];
      for (int64_t panel = task.panels.begin; panel < task.panels.end; ++panel) {
        float* sums = of.sums + (panel - task.panels.begin) * rows * loops_.panel_width();
        const int64_t own = weights_of(task.group, i, panel).begin;
        const Range ahead = weights_after(task, i, panel, next);
        const PanelProduct product{
            {of.starts + int64_t{stretch.first_segment} * rows, rows, stretch.segments,
             task.group * geometry_.channels + stretch.channels.begin, padding_},
            static_cast<int>(stretch.channels.size()),
            panels_.vectors(panel),
            of.weights + own,
            i == 0 ? nullptr : sums,
            {ahead.begin - own, static_cast<int>(ahead.size())},
            input_ahead(task, i, panel),
            sink_ahead(task, panel),
            excess_among(of.excess, task.group * panels_.count() + panel,
                         {stretch.start, stretch.start + stretch.depth()}, loops_.lanes)};
        if (i + 1 < stretches_.size() || bundle_.groups > 1) {
          words_.multiply(product, {.block = sums, .stride = panels_.width(panel)});
        } else {
          of.block.produce(panels_.first_filter(task.group, panel), panels_.filters(panel),
                           [&](const Sink& sink) { words_.multiply(product, sink); });
        }
      }
    }
  }

  // A bundle is one panel, whose sums are looked over before they take the epilogue.
  void finish_bundle(const Operands& of, const Task& task) const {
    const auto rows = static_cast<int>(task.rows.size());
    const int64_t width = panels_.width(0);
    PanelProduct product{{of.starts, rows, windows_.segments(), task.group * geometry_.channels},
                         static_cast<int>(windows_.depth()),
                         panels_.vectors(0),
                         of.weights + panels_.start(task.group, 0),
                         of.sums};
    if (loops_.holds_nan(of.sums, static_cast<int>(rows * width)))
      redo_spoiled_sums(bundle_, product, width, of.sums);
    product.left.count = 0;  // nothing is left to add
    of.block.produce(panels_.first_filter(task.group, 0), panels_.filters(0),
                     [&](const Sink& sink) { words_.multiply(product, sink); });
  }

  Range weights_of(int64_t group, size_t stretch, int64_t panel) const {
    const int64_t begin = panels_.start(group, panel) + stretches_[stretch].start * panels_.width(panel);
    return {begin / weights_in_a_word_,
            (begin + stretches_[stretch].depth() * panels_.width(panel)) / weights_in_a_word_};
  }

  Range weights_after(const Task& task, size_t stretch, int64_t panel, const Task& next) const {
    if (panel + 1 < task.panels.end) return weights_of(task.group, stretch, panel + 1);
    if (stretch + 1 < stretches_.size()) return weights_of(task.group, stretch + 1, task.panels.begin);
    return weights_of(next.group, 0, next.panels.begin);
  }

  // Fetching a small tensor ahead only takes slots from the loads of the product.
  bool stays_in_cache(int64_t channels) const {
    constexpr int64_t kCachedWords = int64_t{512} * 1024;
    return geometry_.pixels() * geometry_.groups * channels < kCachedWords;
  }

  // Each panel fetches a part of the next stretch of the rows, or of the first of the rows that follow.
  Lookahead input_ahead(const Task& task, size_t stretch, int64_t panel) const {
    constexpr int64_t kLine = 16, kMostLines = 8;
    if (geometry_.taps() > 1 || stays_in_cache(geometry_.channels)) return {};
    const bool is_last = stretch + 1 == stretches_.size();
    const Range& channels = stretches_[is_last ? 0 : stretch + 1].channels;
    const int64_t share =
        std::min(round_up(ceil_div(channels.size(), task.panels.size()), kLine), kLine * kMostLines);
    const int64_t skipped = (panel - task.panels.begin) * share;
    return {task.group * geometry_.channels + channels.begin + skipped +
                (is_last ? task.rows.size() * pixel_stride_ : 0),
            static_cast<int>(std::clamp<int64_t>(channels.size() - skipped, 0, share))};
  }

  // The next panel's columns, after this one's if no panel came before.
  Lookahead sink_ahead(const Task& task, int64_t panel) const {
    if (stays_in_cache(geometry_.filters)) return {};
    const int width = loops_.panel_width();
    const int first = panel == task.panels.begin ? 0 : width;
    return {first, (panel + 1 < task.panels.end ? 2 * width : width) - first};
  }

  Geometry geometry_;  // in words
  Bundle bundle_;
  int weights_in_a_word_;  // counted as the weights for one word of input
  int64_t pixel_stride_;   // between the inputs of neighbouring outputs
  View weights_;
  std::optional<View> excess_;
  const ProductLoops& loops_;
  const WordLoops& words_;
  Panels panels_;
  Windows windows_;
  const float* padding_;
  std::vector<Stretch> stretches_;
  Partition partition_;
  WorkspaceLayout layout_;
  Finisher finisher_;
  Slot<float> sums_;  // of the stretches so far, for each panel of a block
};

}  // namespace

Kernel direct_kernel(ConvJob job) { return conv_kernel<Direct>("direct", std::move(job)); }

}  // namespace outpace::cpu
