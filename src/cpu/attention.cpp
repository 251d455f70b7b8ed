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
constexpr int64_t kBlockRows = 48, kFewRows = 4;
// Packing a head of up to this many values would mostly wait for memory, were it not fetched ahead.
constexpr int64_t kMostFetchedAhead = 16384;

struct Operands {
  View queries, transposed_keys, values, result;  // f32; the rows of queries and result are contiguous
  std::optional<View> bias, mask;                 // the same
};

// What a run needs of the operands.
struct Sizes {
  int64_t batch = 0, queries = 0, keys = 0;
  bool operator==(const Sizes&) const = default;
};

// Heads that have one query each and share their keys and values become the queries of one head.
Operands within(Operands operands, const Sizes& sizes) {
  auto& [queries, keys, values, result, bias, mask] = operands;
  result.shape[0] = sizes.batch;
  result.shape[2] = sizes.queries;
  keys.shape[3] = values.shape[2] = sizes.keys;
  if (queries.shape[2] > 1 || keys.strides[1] != 0 || values.strides[1] != 0) return operands;
  keys.shape[1] = values.shape[1] = 1;
  for (View* view : {&queries, &result, bias ? &*bias : nullptr, mask ? &*mask : nullptr}) {
    if (view != nullptr) *view = permuted(*view, {0, 2, 1, 3});
  }
  return operands;
}

// The right operand of a product, which each task packs for its head, unless the left has very few rows.
class PackedMatrix {
 public:
  PackedMatrix(View view, int64_t left_rows, const ProductLoops& loops, WorkspaceLayout& layout)
      : view_(std::move(view)),
        geometry_{.channels = view_.shape[2], .filters = view_.shape[3]},
        loops_(loops),
        panels_(geometry_, loops.lanes),
        along_(view_.strides[3] == 1 ? 3 : 2),
        is_read_in_place_(left_rows <= kFewRows && view_.strides[along_] == 1 &&
                          view_.shape[along_] % kMaxLanes == 0),
        packed_(layout.reserve<float>(is_read_in_place_ ? 0 : panels_.elements())) {}

  int64_t columns() const { return geometry_.filters; }
  int64_t padded_columns() const { return round_up(columns(), loops_.lanes); }

  void pack(const Memory& memory, std::byte* workspace, int64_t head) const {
    if (is_read_in_place_) return;
    const Filters source{row_address(memory, view_, head, 0), view_.strides[3], view_.strides[2], 0, 0};
    for (int64_t panel = 0; panel < panels_.count(); ++panel)
      pack_panel(source, geometry_, panels_, 0, panel, packed_.in(workspace) + panels_.start(0, panel));
  }

  // One of several parts of the matrix, in whichever direction it is contiguous.
  [[gnu::always_inline]] void fetch(const Memory& memory, int64_t head, int64_t parts, int64_t part) const {
    if (view_.strides[along_] != 1 || is_read_in_place_) return;
    const Range lines = even_part(view_.shape[5 - along_], parts, part);
    const float* first = row_address(memory, view_, head, 0);
    for (int64_t line = lines.begin; line < lines.end; ++line)
      fetch_rows(&first, 1, line * view_.strides[5 - along_], view_.shape[along_]);
  }

  // The result is a block with rows of padded_columns().
  void multiply(const Memory& memory, std::byte* workspace, int64_t head, const float* const* rows, int count,
                float* result) const {
    if (is_read_in_place_) {
      const StridedRows lines{row_address(memory, view_, head, 0), view_.strides[5 - along_],
                              view_.shape[5 - along_], static_cast<int>(view_.shape[along_])};
      return (along_ == 3 ? simd_loops().mix_rows : simd_loops().dot_rows)(rows, count, lines, result,
                                                                           padded_columns());
    }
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
  int along_;  // the axis that is contiguous, if one is
  bool is_read_in_place_;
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
        keys_(of_.transposed_keys, of_.result.shape[2], loops_, layout_),
        values_(of_.values, of_.result.shape[2], loops_, layout_),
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
    keys_.multiply(memory, workspace, head, rows_of(of_.queries), count, scores_.in(workspace));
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
    values_.multiply(memory, workspace, head, listed(scores_.in(workspace), keys_.padded_columns()), count,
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
  const auto extras = attention.extras_among(step.operands);
  if (extras.bias) operands.bias = accessed.emplace_back(as_rows_of_floats(lowering, *extras.bias));
  if (extras.mask) operands.mask = accessed.emplace_back(as_rows_of_floats(lowering, *extras.mask));
  if (extras.length) accessed.push_back(*extras.length);
  const auto sizes_of = [live = LiveExtents{step.region.extents, step.region.limits}, length = extras.length,
                         keys = operands.values.shape[2]](const Memory& memory) {
    const Shape extents = live.in(memory);
    const int64_t given =
        length ? reinterpret_cast<const int32_t*>(memory.buffers[length->buffer])[length->offset] : keys;
    return Sizes{extents[0], extents[2], std::clamp<int64_t>(given, 1, keys)};
  };
  const int threads = lowering.threads_for_step();
  const auto make = [=](const Sizes& sizes) {
    return std::make_shared<const BlockedAttention>(within(operands, sizes), attention, threads);
  };
  lowering.add_kernel(kernel_of("blocked attention", threads, sizes_of, make), accessed);
  if (result.needs_epilogue()) lowering.add_epilogue(result.view());
}

}  // namespace outpace::cpu
