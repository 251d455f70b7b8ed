#include "cpu/product/unpacking.h"

#include <cstring>
#include "base/fingerprint.h"
#include "base/parallel.h"
#include "cpu/product/finisher.h"
#include "cpu/product/panels.h"
#include "cpu/product/partition.h"
#include "cpu/product/windows.h"

namespace outpace::cpu {
namespace {

// In floats, so that each panel starts on one.
int64_t panel_size(int64_t depth, const PackedWeights& packing, int width) {
  return ceil_div(
      ceil_div(depth, packing.block) * PackedPanel::block_bytes(width, packing.per_byte, packing.block), 4);
}

Tensor packed_codes(const Tensor& codes, const Tensor& scales, const Tensor& zero_points,
                    const PackedWeights& packing, int lanes) {
  const int64_t per_byte = packing.per_byte, block = packing.block;
  const int width = kPanelVectors * lanes, bits = 8 / per_byte, row_bytes = width / per_byte;
  const int64_t depth = codes.shape()[1], columns = scales.shape()[0], blocks = scales.shape()[1];
  Tensor panels = Tensor::zeros(DType::f32, {ceil_div(columns, width), panel_size(depth, packing, width)});
  parallel_for(panels.shape()[0], [&](int64_t panel) {
    auto* to = reinterpret_cast<uint8_t*>(panels.data<float>() + panel * panels.shape()[1]);
    for (int64_t number = 0; number < blocks;
         ++number, to += PackedPanel::block_bytes(width, per_byte, block)) {
      for (int64_t i = 0, column = panel * width; i < width && column < columns; ++i, ++column) {
        std::memcpy(to + i * sizeof(float), scales.data<float>() + column * blocks + number, sizeof(float));
        uint8_t* const points = to + width * sizeof(float);
        points[i] = zero_points.data<uint8_t>()[column * blocks + number];
        const uint8_t* from = codes.data<uint8_t>() + column / per_byte * depth + number * block;
        const int64_t down = column % per_byte * bits, up = i / row_bytes * bits;
        uint8_t* row = points + width + i % row_bytes;
        for (int64_t k = std::min(block, depth - number * block); k > 0; --k, row += row_bytes)
          *row |= ((*from++ >> down) & ((1 << bits) - 1)) << up;
      }
    }
  });
  return panels;
}

class Unpacking {
 public:
  Unpacking(ConvJob job, PackedWeights packing)
      : geometry_(job.geometry),
        packing_(packing),
        weights_(std::move(job.weights)),
        loops_(*job.loops),
        panels_(geometry_, loops_.lanes),
        windows_(geometry_, job.input),
        partition_({.rows = geometry_.pixels(),
                    .panels = panels_.count(),
                    .most_rows = 144,
                    .most_panels = 384 / loops_.panel_width(),
                    .row_cost = 0.25,
                    .panel_cost = 6,
                    .by_panels = true},
                   job.threads),
        finisher_(std::move(job.epilogue), loops_, layout_, geometry_.filters, partition_.most_rows(),
                  loops_.panel_width()) {
    windows_.reserve(layout_, partition_.most_rows());
    sums_ = layout_.reserve<float>(partition_.most_rows() * partition_.most_panels() * loops_.panel_width());
    unpacked_ = layout_.reserve<float>(kStretch * loops_.panel_width());
  }

  int64_t tasks() const { return partition_.count(); }
  int64_t workspace_bytes() const { return layout_.bytes(); }

  void run(const Memory& memory, std::byte* workspace, int64_t index) const {
    const Task task = partition_[index];
    const auto rows = static_cast<int>(task.rows.size());
    const float* const* starts = windows_.locate(memory, workspace, task.rows);
    const Finisher::Block block(finisher_, memory, workspace, rows);
    for_each_run(geometry_, task.rows, [&](const Run& run) { block.locate(run); });
    // A single row is multiplied on the way, in one stretch. Its sums round otherwise, so only a lone row is.
    const bool is_lone = geometry_.pixels() == 1;
    const int64_t depth = geometry_.channels, stretch = is_lone ? depth : kStretch;
    for (int64_t first = 0; first < depth; first += stretch) {
      const int64_t end = std::min(first + stretch, depth);
      for (int64_t panel = task.panels.begin; panel < task.panels.end; ++panel) {
        const float* const bytes =
            memory.floats(weights_) + panel * panel_size(depth, packing_, loops_.panel_width());
        const PackedPanel packed{reinterpret_cast<const uint8_t*>(bytes), packing_.per_byte, packing_.block,
                                 panels_.vectors(panel)};
        float* const sums = sums_.in(workspace) + (panel - task.panels.begin) * rows * loops_.panel_width();
        PanelProduct product{{starts, rows, 1, first},
                             static_cast<int>(end - first),
                             packed.vectors,
                             unpacked_.in(workspace),
                             first == 0 ? nullptr : sums};
        if (is_lone) {
          loops_.multiply_packed_row(packed, starts[0], depth, sums);
          product.sums = sums;
          product.left.count = 0;  // nothing is left to add
        } else {
          loops_.unpack(packed, first, end, unpacked_.in(workspace));
        }
        const auto multiply = [&](const Sink& sink) { loops_.floats.multiply(product, sink); };
        if (end < depth) {
          multiply({.block = sums, .stride = panels_.width(panel)});
        } else {
          block.produce(panels_.first_filter(0, panel), panels_.filters(panel), multiply);
        }
      }
    }
  }

 private:
  static constexpr int64_t kStretch = 256;  // of the depth, whose floats stay in the first-level cache

  Geometry geometry_;
  PackedWeights packing_;
  View weights_;
  const ProductLoops& loops_;
  Panels panels_;
  Windows windows_;
  Partition partition_;
  WorkspaceLayout layout_;
  Finisher finisher_;
  Slot<float> sums_, unpacked_;
};

}  // namespace

View code_panels(Lowering& lowering, const Step& step, const ProductLoops& loops) {
  const Plan& plan = lowering.plan();
  const PackedWeights packing = std::get<PackedWeights>(step.attributes);
  const auto elements = [&](int operand) { return constant_elements(plan, step.operands[operand]); };
  FingerprintWriter form;
  form.write(packing, loops.lanes);
  for (const int operand : {2, 3}) {
    const View& view = step.operands[operand];
    form.write(plan.buffers[view.buffer].data, view.offset, view.strides);
  }
  return lowering.prepared(step.operands[1], "codes " + form.finish().text(), [&] {
    return packed_codes(elements(1), elements(2).converted(DType::f32), elements(3), packing, loops.lanes);
  });
}

Kernel unpacking_kernel(ConvJob job, PackedWeights packing) {
  return conv_kernel<Unpacking>("packed weights", std::move(job), packing);
}

}  // namespace outpace::cpu
