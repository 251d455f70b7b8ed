#include <algorithm>

#include "cpu/anchors.h"
#include "cpu/matrices.h"
#include "cpu/product/panels.h"
#include "cpu/product/partition.h"
#include "cpu/product/tasks.h"
#include "cpu/product/workspace.h"
#include "cpu/simd/loops.h"
#include "cpu/simd/product_loops.h"

namespace outpace::cpu {
namespace {

// The scores of a block of queries stay in the cache from their product to that with the values.
constexpr int64_t kBlockRows = 48;
// Packing a head of up to this many values would mostly wait for memory, were it not fetched ahead.
constexpr int64_t kMostFetchedAhead = 16384;

struct Operands {
  View queries, transposed_keys, values, result;  // f32; the rows of queries and result are contiguous
  std::optional<View> bias, mask;                 // the same
};

// The right operand of a product, which each task packs for its head.
class PackedMatrix {
 public:
  PackedMatrix(View view, const ProductLoops& loops, WorkspaceLayout& layout)
      : view_(std::move(view)),
        geometry_{.channels = view_.shape[2], .filters = view_.shape[3]},
        loops_(loops),
        panels_(geometry_, loops.lanes),
        packed_(layout.reserve<float>(panels_.elements())) {}

  int64_t columns() const { return geometry_.filters; }
  int64_t padded_columns() const { return round_up(columns(), loops_.lanes); }

  void pack(const Memory& memory, std::byte* workspace, int64_t head) const {
    const Filters source{row_address(memory, view_, head, 0), view_.strides[3], view_.strides[2], 0, 0};
    for (int64_t panel = 0; panel < panels_.count(); ++panel)
      pack_panel(source, geometry_, panels_, 0, panel, packed_.in(workspace) + panels_.start(0, panel));
  }

  // One of several parts of the matrix, in whichever direction it is contiguous.
  [[gnu::always_inline]] void fetch(const Memory& memory, int64_t head, int64_t parts, int64_t part) const {
    const int along = view_.strides[3] == 1 ? 3 : 2;
    if (view_.strides[along] != 1) return;
    const Range lines = even_part(view_.shape[5 - along], parts, part);
    const float* first = row_address(memory, view_, head, 0);
    for (int64_t line = lines.begin; line < lines.end; ++line)
      fetch_rows(&first, 1, line * view_.strides[5 - along], view_.shape[along]);
  }

  // The result is a block with rows of padded_columns().
  void multiply(std::byte* workspace, const float* const* rows, int count, float* result) const {
    for (int64_t panel = 0; panel < panels_.count(); ++panel) {
      loops_.floats.multiply({{rows, count, 1, 0},
                              static_cast<int>(geometry_.channels),
                              panels_.vectors(panel),
                              packed_.in(workspace) + panels_.start(0, panel)},
                             {.block = result + panels_.first_filter(0, panel), .stride = padded_columns()});
    }
  }

 private:
  View view_;
  Geometry geometry_;
  const ProductLoops& loops_;
  Panels panels_;
  Slot<float> packed_;
};

Workload workload_of(const Shape& result) {
  constexpr double kPackingCost = 12;
  constexpr int64_t kMostRowsOfTask = 4096;  // a task cannot be interrupted
  return {.groups = result[0] * result[1],
          .rows = result[2],
          .most_rows = std::min(result[2], kMostRowsOfTask),
          .panel_cost = kPackingCost,
          .by_panels = true};
}

class BlockedAttention {
 public:
  BlockedAttention(Operands operands, Attention attention, int threads)
      : of_(std::move(operands)),
        attention_(attention),
        partition_(workload_of(of_.result.shape), threads),
        keys_(of_.transposed_keys, loops_, layout_),
        values_(of_.values, loops_, layout_),
        rows_(layout_.reserve<float*>(kBlockRows)),
        mask_rows_(layout_.reserve<float*>(kBlockRows)),
        scores_(layout_.reserve<float>(kBlockRows * keys_.padded_columns())),
        sums_(layout_.reserve<float>(kBlockRows * values_.padded_columns())) {}

  int64_t tasks() const { return partition_.count(); }
  int64_t workspace_bytes() const { return layout_.bytes(); }

  void run(const Memory& memory, std::byte* workspace, int64_t index) const {
    const Task task = partition_[index];
    keys_.pack(memory, workspace, task.group);
    values_.pack(memory, workspace, task.group);
    const int64_t next_head = partition_[(index + 1) % tasks()].group;
    const int64_t blocks = ceil_div(task.rows.size(), kBlockRows);
    for (int64_t block = 0; block < blocks; ++block) {
      const Range rows = even_part(task.rows.size(), blocks, block);
      if (is_small_) {
        keys_.fetch(memory, next_head, blocks, block);
        values_.fetch(memory, next_head, blocks, block);
      }
      attend(memory, workspace, task.group, task.rows.begin + rows.begin, static_cast<int>(rows.size()));
    }
  }

 private:
  void attend(const Memory& memory, std::byte* workspace, int64_t head, int64_t first_row, int count) const {
    const auto listed = [&](float* first, int64_t stride) {
      list_rows(first, stride, count, rows_.in(workspace));
      return rows_.in(workspace);
    };
    const auto rows_of = [&](const View& view) {
      return listed(row_address(memory, view, head, first_row), view.strides[2]);
    };
    keys_.multiply(workspace, rows_of(of_.queries), count, scores_.in(workspace));
    fetch_rows(rows_of(of_.result), count, 0, values_.columns());
    if (of_.mask) std::copy_n(rows_of(*of_.mask), count, mask_rows_.in(workspace));
    softmax_({.values = scores_.in(workspace),
              .stride = keys_.padded_columns(),
              .rows = count,
              .columns = static_cast<int>(keys_.columns()),
              .scale = static_cast<float>(attention_.scale),
              .biases = of_.bias ? rows_of(*of_.bias) : nullptr,
              .masks = of_.mask ? mask_rows_.in(workspace) : nullptr,
              .fill = static_cast<float>(attention_.fill.value_or(0)),
              .zero_masked_rows = attention_.zeroed == Attention::Zeroed::masked_rows,
              .zero_nan_rows = attention_.zeroed == Attention::Zeroed::nan_rows});
    values_.multiply(workspace, listed(scores_.in(workspace), keys_.padded_columns()), count,
                     sums_.in(workspace));
    loops_.floats.scatter(sums_.in(workspace), rows_of(of_.result), count, 0,
                          static_cast<int>(values_.columns()));
  }

  Operands of_;
  Attention attention_;
  const ProductLoops& loops_ = product_loops();
  SimdLoops::Softmax softmax_ = simd_loops().softmax;
  bool is_small_ = of_.values.shape[2] * of_.values.shape[3] <= kMostFetchedAhead;
  Partition partition_;
  WorkspaceLayout layout_;
  PackedMatrix keys_, values_;
  Slot<float*> rows_, mask_rows_;
  Slot<float> scores_, sums_;
};

View as_floats(Lowering& lowering, const View& view) {
  return lowering.dtype_of(view) == DType::f32 ? view
                                               : lowering.copied(view, DType::f32, row_major_order(4), 0);
}

View as_rows_of_floats(Lowering& lowering, const View& view) {
  if (lowering.dtype_of(view) == DType::f32 && (view.shape[3] == 1 || view.strides[3] == 1)) return view;
  return lowering.copied(view, DType::f32, row_major_order(4), 1);
}

}  // namespace

void lower_attention(Lowering& lowering, const Step& step) {
  const Matrices result = Matrices::of_result(lowering, step.region.extents);
  Operands operands{as_rows_of_floats(lowering, step.operands[0]),
                    permuted(as_floats(lowering, step.operands[1]), {0, 1, 3, 2}),
                    as_floats(lowering, step.operands[2]), result.view()};
  std::vector<View> accessed = {operands.queries, operands.transposed_keys, operands.values};
  const auto& attention = std::get<Attention>(step.attributes);
  if (attention.has_bias(step.operands.size()))
    operands.bias = accessed.emplace_back(as_rows_of_floats(lowering, step.operands[3]));
  if (attention.has_mask())
    operands.mask = accessed.emplace_back(as_rows_of_floats(lowering, step.operands.back()));
  const int threads = lowering.threads_for_step();
  const auto method = std::make_shared<const BlockedAttention>(operands, attention, threads);
  lowering.add_kernel(kernel_of("blocked attention", method, threads), accessed);
  if (result.needs_epilogue()) lowering.add_epilogue(result.view());
}

}  // namespace outpace::cpu
