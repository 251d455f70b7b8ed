#include <array>
#include <span>

#include "base/parallel.h"
#include "cpu/product/finisher.h"
#include "cpu/product/methods.h"
#include "cpu/product/panels.h"
#include "cpu/product/partition.h"
#include "cpu/product/tile_balance.h"

namespace outpace::cpu {
namespace {

// Planes lie this much further apart than they need to, so that they fall into different sets of the cache.
constexpr int64_t kSkew = 16;
// Filters are kept transformed for up to so many pairs of channels, or from so many tiles on.
constexpr int64_t kFewFilters = 8192, kManyTiles = 128;
constexpr int kMostTapsOfATile = 4 * 4 * 3 * 3;

// Of a tile of outputs.
int side_of(const Geometry& geometry) { return kPoints + 1 - static_cast<int>(geometry.across.taps); }

const WinogradLoops& transforms_of(const Geometry& geometry, const ProductLoops& loops) {
  return geometry.across.taps == 3 ? loops.winograd_3x3 : loops.winograd_5x5;
}

// The first output of each tile. A dilated convolution is an ordinary one on each of its interleaved grids.
std::vector<int64_t> tile_origins(const Sweep& sweep, int side) {
  std::vector<int64_t> origins;
  for (int64_t start = 0; start < sweep.output; start += side * sweep.dilation) {
    for (int64_t origin = start; origin < std::min(start + sweep.dilation, sweep.output); ++origin)
      origins.push_back(origin);
  }
  return origins;
}

int64_t tile_count(const Geometry& geometry) {
  const int side = side_of(geometry);
  return geometry.batch * std::ssize(tile_origins(geometry.down, side)) *
         std::ssize(tile_origins(geometry.across, side));
}

// Parts of the channels whose transformed filters stay in the cache. None is narrower than a vector.
std::vector<Range> channel_parts(const Geometry& geometry, int lanes) {
  constexpr int64_t kMostChannels = 128;
  const int64_t vectors = geometry.channels / lanes;
  const int64_t count = ceil_div(vectors * lanes, kMostChannels);
  std::vector<Range> parts;
  for (int64_t i = 0; i < count; ++i) {
    const Range part = even_part(vectors, count, i);
    parts.push_back({part.begin * lanes, i + 1 == count ? geometry.channels : part.end * lanes});
  }
  return parts;
}

// The more that a pass over the filters costs, the more tiles it serves.
int64_t most_tiles(const Geometry& geometry, WinogradFilters filters) {
  if (filters == WinogradFilters::panels) return 72;
  return geometry.channels * geometry.filters <= kFewFilters ? 24 : 48;
}

Workload workload_of(const Geometry& geometry, const Panels& panels, WinogradFilters filters) {
  return {.groups = geometry.groups,
          .rows = tile_count(geometry),
          .panels = panels.count(),
          .most_rows = most_tiles(geometry, filters),
          .most_panels = panels.count(),
          .row_cost = 0.7,
          .panel_cost = 5};
}

// Where the planes for some of a panel's channels start among the transformed filters.
int64_t transformed_start(const Geometry& geometry, const Panels& panels, int64_t group, int64_t panel,
                          const Range& channels) {
  return kPlanes * (panels.start(group, panel) / geometry.taps() + channels.begin * panels.width(panel));
}

// A task transforms a block of tiles, and then takes one panel at a time through its 36 products and back.
// Then it computes plainly the tiles that are not balanced.
class Winograd {
 public:
  Winograd(ConvJob job, WinogradWeights weights)
      : geometry_(job.geometry),
        input_(job.input),
        plain_weights_(std::move(job.weights)),
        weights_(weights.transformed.value_or(plain_weights_)),
        strengths_(std::move(weights.strengths)),
        is_transformed_(weights.transformed.has_value()),
        loops_(*job.loops),
        transforms_(transforms_of(geometry_, loops_)),
        side_(side_of(geometry_)),
        rows_(tile_origins(geometry_.down, side_)),
        columns_(tile_origins(geometry_.across, side_)),
        parts_(channel_parts(geometry_, loops_.lanes)),
        panels_(geometry_, loops_.lanes),
        partition_(workload_of(geometry_, panels_,
                               is_transformed_ ? WinogradFilters::transformed : WinogradFilters::panels),
                   job.threads),
        zeros_(geometry_.groups * geometry_.channels),
        finisher_(std::move(job.epilogue), loops_, layout_, geometry_.groups * geometry_.filters,
                  partition_.most_rows() * side_ * side_, loops_.panel_width()),
        tile_stride_(round_up(std::ranges::max(parts_, {}, &Range::size).size(), loops_.lanes)),
        input_plane_(partition_.most_rows() * tile_stride_ + kSkew),
        filter_plane_(tile_stride_ * loops_.panel_width() + kSkew),
        sum_plane_(partition_.most_rows() * loops_.panel_width() + kSkew),
        tile_starts_(layout_.reserve<const float*>(partition_.most_rows())),
        unbalanced_(layout_.reserve<int64_t>(partition_.most_rows())),
        inputs_(layout_.reserve<float>(std::ssize(parts_) * kPlanes * input_plane_)),
        filters_(layout_.reserve<float>(is_transformed_ ? 0 : kPoints * filter_plane_)),
        sums_(layout_.reserve<float>(kPlanes * sum_plane_)) {}

  int64_t tasks() const { return partition_.count(); }
  int64_t workspace_bytes() const { return layout_.bytes(); }

  void run(const Memory& memory, std::byte* workspace, int64_t index) const {
    const Task task = partition_[index];
    const auto tiles = static_cast<int>(task.rows.size());
    const Finisher::Block block(finisher_, memory, workspace, int64_t{tiles} * side_ * side_);
    int64_t* unbalanced = unbalanced_.in(workspace);
    for (int i = 0; i < tiles; ++i) {
      const Run corner = corner_of(task.rows.begin + i, i * side_ * side_);
      float* const planes = inputs_.in(workspace) + i * tile_stride_;
      tile_starts_.in(workspace)[i] = planes;
      if (transform_input(memory, corner, task.group, planes)) {
        locate_outputs(block, corner);
      } else {
        block.discard(corner.first, side_ * side_);
        *unbalanced++ = task.rows.begin + i;
      }
    }
    const Task next = partition_[(index + 1) % tasks()];
    for (int64_t panel = task.panels.begin; panel < task.panels.end; ++panel) {
      for (size_t part = 0; part < parts_.size(); ++part) {
        Piece following{task.group, panel, part + 1};
        if (following.part == parts_.size()) following = {task.group, panel + 1, 0};
        if (following.panel == task.panels.end) following = {next.group, next.panels.begin, 0};
        multiply(memory.floats(weights_), workspace, tiles, {task.group, panel, part}, following);
      }
      block.produce(panels_.first_filter(task.group, panel), panels_.filters(panel), [&](const Sink& sink) {
        transforms_.outputs(sums_.in(workspace), sum_plane_, tiles, panels_.vectors(panel), sink);
      });
    }
    for (const int64_t tile : std::span(unbalanced_.in(workspace), unbalanced))
      compute_plainly(memory, workspace, task, corner_of(tile, 0));
  }

 private:
  // The filters of a panel, for one part of the channels.
  struct Piece {
    int64_t group, panel;
    size_t part;
  };

  Run corner_of(int64_t tile, int first_row) const {
    const int64_t line = tile / std::ssize(columns_);
    return {first_row, 0, line / std::ssize(rows_), rows_[line % std::ssize(rows_)],
            columns_[tile % std::ssize(columns_)]};
  }

  TilePixels pixels_of(const Memory& memory, const Run& corner) const {
    TilePixels pixels;
    for (int y = 0; y < kPoints; ++y) {
      const int64_t row = geometry_.down.position(corner.row, y);
      const float* line = geometry_.down.is_inside(row) ? input_.at(memory, corner.batch, row, 0) : nullptr;
      for (int x = 0; x < kPoints; ++x) {
        const int64_t column = geometry_.across.position(corner.column, x);
        const bool is_inside = line != nullptr && geometry_.across.is_inside(column);
        pixels[y * kPoints + x] = is_inside ? line + column * input_.column_stride : zeros_.data();
      }
    }
    return pixels;
  }

  // How many of a tile's outputs exist along one axis.
  int outputs_from(const Sweep& sweep, int64_t first) const {
    return static_cast<int>(std::min<int64_t>(side_, ceil_div(sweep.output - first, sweep.dilation)));
  }

  // Returns whether the tile is balanced.
  bool transform_input(const Memory& memory, const Run& corner, int64_t group, float* planes) const {
    const TilePixels pixels = pixels_of(memory, corner);
    const WordLoops& words = loops_.words(input_.type);
    const auto weighed = [&](const Range& channels) {
      return WeighedChannels{group * geometry_.channels + channels.begin, static_cast<int>(channels.size()),
                             memory.floats(strengths_)};
    };
    float energy = 0;
    for (const Range& part : parts_) {
      energy += words.winograd_inputs(pixels.data(), weighed(part), planes, input_plane_);
      planes += kPlanes * input_plane_;
    }
    const TileWindows windows{outputs_from(geometry_.down, corner.row),
                              outputs_from(geometry_.across, corner.column),
                              static_cast<int>(geometry_.across.taps)};
    return is_balanced(pixels, energy, windows, weighed({0, geometry_.channels}), words);
  }

  // As the direct method would. The task's planes are no longer needed, and take the tile's pixels as floats.
  void compute_plainly(const Memory& memory, std::byte* workspace, const Task& task,
                       const Run& corner) const {
    const auto channels = static_cast<int>(geometry_.channels),
               size = static_cast<int>(geometry_.across.taps);
    const int outputs = side_ * side_;
    loops_.words(input_.type)
        .gather(inputs_.in(workspace), pixels_of(memory, corner).data(), kPlanes, task.group * channels,
                channels);
    std::array<const float*, kMostTapsOfATile> starts;
    for (int i = 0; i < size * size * outputs; ++i) {
      const int tap = i / outputs, output = i % outputs;
      const int pixel = (output / side_ + tap / size) * kPoints + output % side_ + tap % size;
      starts[i] = inputs_.in(workspace) + pixel * round_up(channels, loops_.lanes);
    }
    const Finisher::Block block(finisher_, memory, workspace, outputs);
    locate_outputs(block, corner);
    for (int64_t panel = task.panels.begin; panel < task.panels.end; ++panel) {
      const PanelProduct product{{starts.data(), outputs, size * size, 0},
                                 channels,
                                 panels_.vectors(panel),
                                 memory.floats(plain_weights_) + panels_.start(task.group, panel)};
      block.produce(panels_.first_filter(task.group, panel), panels_.filters(panel),
                    [&](const Sink& sink) { loops_.floats.multiply(product, sink); });
    }
  }

  void locate_outputs(const Finisher::Block& block, Run run) const {
    const int64_t step = geometry_.across.dilation;
    const int columns = outputs_from(geometry_.across, run.column);
    for (int y = 0; y < side_; ++y, run.first += side_, run.row += geometry_.down.dilation) {
      run.count = run.row < geometry_.down.output ? columns : 0;
      if (run.count > 0) block.locate(run, step);
      if (run.count < side_) block.discard(run.first + run.count, side_ - run.count);
    }
  }

  int64_t plane_size(const Piece& piece) const {
    return parts_[piece.part].size() * panels_.width(piece.panel);
  }
  int64_t tap_stride(const Piece& piece) const { return geometry_.channels * panels_.width(piece.panel); }

  int64_t start_of(const Piece& piece) const {
    const Range& channels = parts_[piece.part];
    if (is_transformed_) return transformed_start(geometry_, panels_, piece.group, piece.panel, channels);
    return panels_.start(piece.group, piece.panel) + channels.begin * panels_.width(piece.panel);
  }

  void multiply(const float* weights, std::byte* workspace, int tiles, const Piece& piece,
                const Piece& following) const {
    const float* const own = weights + start_of(piece);
    const float* const next = weights + start_of(following);
    const auto taps = static_cast<int>(geometry_.taps());
    const int shares = kPlanes / taps;  // products that fetch one of the next taps
    const int64_t share = plane_size(following) / shares;
    PanelProduct product{.left = {tile_starts_.in(workspace), tiles, 1,
                                  static_cast<int64_t>(piece.part) * kPlanes * input_plane_},
                         .depth = static_cast<int>(parts_[piece.part].size()),
                         .vectors = panels_.vectors(piece.panel)};
    const auto fetch = [&](const float* first, int64_t count) {
      product.weights_ahead = {first - product.weights, static_cast<int>(count)};
    };
    Sink sink{.block = sums_.in(workspace), .stride = panels_.width(piece.panel)};
    for (int plane = 0; plane < kPlanes;
         ++plane, sink.block += sum_plane_, product.left.offset += input_plane_) {
      if (is_transformed_) {
        product.weights = own + plane * plane_size(piece);
        fetch(plane + 1 < kPlanes ? product.weights + plane_size(piece) : next, plane_size(piece));
      } else {
        if (plane % kPoints == 0) {
          transforms_.filters(own, tap_stride(piece), product.depth, product.vectors, plane / kPoints,
                              filters_.in(workspace), filter_plane_);
        }
        product.weights = filters_.in(workspace) + plane % kPoints * filter_plane_;
        const int tap = std::min(plane / shares, taps - 1);
        fetch(next + tap * tap_stride(following) + plane % shares * share, share);
      }
      product.sums = piece.part == 0 ? nullptr : sink.block;
      loops_.floats.multiply(product, sink);
    }
  }

  Geometry geometry_;
  Image input_;
  View plain_weights_, weights_, strengths_;
  bool is_transformed_;
  const ProductLoops& loops_;
  const WinogradLoops& transforms_;
  int side_;
  std::vector<int64_t> rows_, columns_;  // where tiles start
  std::vector<Range> parts_;
  Panels panels_;
  Partition partition_;
  std::vector<float> zeros_;
  WorkspaceLayout layout_;
  Finisher finisher_;
  int64_t tile_stride_, input_plane_, filter_plane_, sum_plane_;
  Slot<const float*> tile_starts_;
  Slot<int64_t> unbalanced_;             // tiles
  Slot<float> inputs_, filters_, sums_;  // inputs have all planes for one part, then for the next
};

}  // namespace

std::optional<WinogradFilters> choose_winograd(const ConvJob& job) {
  const Geometry& geometry = job.geometry;
  const ProductLoops& loops = *job.loops;
  const int64_t size = geometry.across.taps;
  if ((size != 3 && size != 5) || geometry.down.taps != size || geometry.down.stride != 1 ||
      geometry.across.stride != 1 || geometry.channels < loops.lanes) {
    return std::nullopt;
  }
  if (job.bundle > 1) return std::nullopt;  // a tile may be balanced in a bundle, and not in each group
  const int64_t tiles = tile_count(geometry);
  const bool is_kept =
      geometry.groups * geometry.channels * geometry.filters <= kFewFilters || tiles >= kManyTiles;
  const WinogradFilters filters = is_kept ? WinogradFilters::transformed : WinogradFilters::panels;

  // In multiplications of vectors.
  constexpr int64_t kProductsCost = kPlanes * 11 / 10, kTileCost = 300, kFilterCost = 140;
  const int64_t vectors = ceil_div(geometry.filters, loops.lanes);
  const int64_t products = geometry.channels * vectors;
  const int64_t transforms = is_kept ? 0 : ceil_div(tiles, most_tiles(geometry, filters));
  const int64_t cost =
      tiles * (kProductsCost * products + kTileCost * (ceil_div(geometry.channels, loops.lanes) + vectors)) +
      transforms * kFilterCost * products;
  const int64_t direct_cost = geometry.pixels() * geometry.taps() * products / job.input.per_word();
  return cost < direct_cost ? std::optional(filters) : std::nullopt;
}

Tensor transformed_filters(const Tensor& packed, const Geometry& geometry, const ProductLoops& loops) {
  constexpr int64_t kChannelsPerTask = 1024;
  const Panels panels(geometry, loops.lanes);
  const std::vector<Range> parts = channel_parts(geometry, loops.lanes);
  Tensor transformed(DType::f32, {panels.elements() / geometry.taps() * kPlanes});
  const auto transform = [&](int64_t group, int64_t panel, const Range& part) {
    const int64_t width = panels.width(panel);
    const int64_t plane = part.size() * width;
    float* const planes = transformed.data<float>() + transformed_start(geometry, panels, group, panel, part);
    for (int point = 0; point < kPoints; ++point) {
      transforms_of(geometry, loops)
          .filters(packed.data<float>() + panels.start(group, panel) + part.begin * width,
                   geometry.channels * width, static_cast<int>(part.size()), panels.vectors(panel), point,
                   planes + plane * point * kPoints, plane);
    }
  };
  parallel_ranges(geometry.groups * panels.count(), kChannelsPerTask / geometry.channels,
                  [&](int64_t begin, int64_t end) {
                    for (int64_t i = begin; i < end; ++i) {
                      for (const Range& part : parts) transform(i / panels.count(), i % panels.count(), part);
                    }
                  });
  return transformed;
}

Kernel winograd_kernel(ConvJob job, WinogradWeights weights) {
  return conv_kernel<Winograd>("winograd", std::move(job), std::move(weights));
}

}  // namespace outpace::cpu
