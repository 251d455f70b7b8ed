#pragma once

#include <set>
#include <string>
#include <variant>
#include <vector>

#include "ir/graph.h"
#include "ir/range_check.h"
#include "plan/bounds.h"
#include "region/region.h"

namespace outpace {

class ConstantCache;

enum class Precision : uint8_t { fp32, tf32, fp16, bf16 };

std::string_view name_of(Precision precision);
constexpr bool has_16_bits(Precision precision) {
  return precision == Precision::fp16 || precision == Precision::bf16;
}

// `faults` is a context's FaultRecord, which is written only where a check fails.
enum class Space : uint8_t { input, output, constant, arena, faults };

// Each element of an output or arena buffer is written at most once a run, though several steps may
// each write a part. Arena buffers may have gaps that nobody writes.
struct Buffer {
  Space space;
  DType dtype;
  int64_t elements;
  int port = -1;       // which input or output, dense and row-major
  Tensor data;         // of a constant, in the model's type: a back end converts it to `dtype`
  int64_t offset = 0;  // bytes into the arena, once assigned, or into the record of faults

  int64_t byte_size() const { return elements * size_of(dtype); }
};

// Strides and offset are in elements. The stride of an axis of extent one means nothing.
struct View {
  BufferId buffer = -1;
  int64_t offset = 0;
  Shape shape, strides;

  Index offset_at(const std::vector<Index>& coordinates) const;
};

enum class StepKind : uint8_t {
  copy,    // a Region that only moves or converts elements
  map,     // any other Region without reduced loops
  reduce,  // a Region with reduced loops
  scan,
  sort,
  scatter,
  suppress,
  fourier,
  recurrence,
  custom,
  conv,
  matmul,
  attention,
};

std::string_view name_of(StepKind kind);

// The kinds from scan to custom are routines. A routine has no region: its operands and results are those of
// its graph nodes, dense and row-major, and of the nodes' own types.
//
// The last three kinds are anchors. An anchor's operands are those of its graph node, and its region
// is its epilogue: one loop for each axis of the node's result, which a result instruction reads.
//
// Unless they are constants, which may have any strides, operands are laid out for tensor cores:
// a convolution's input is channels-last (pixels evenly spaced, possibly with gaps), a product's left
// operand and attention's Q, K and V have a last stride of one, and a product's right operand has
// a stride of one on either of its last two axes. Other strides and the offset are multiples of
// PlanOptions::alignment. Weights that are not constant, and attention's bias and mask, have any
// strides.
struct Step {
  StepKind kind;
  std::vector<View> operands;
  std::variant<std::monostate, Conv, PackedWeights, Attention, Scan, Sort, Scatter, Recurrence, Custom>
      attributes;
  Region region;
  std::vector<BufferId> reads, writes;  // ascending
  int64_t flops = 0, bytes = 0;
  std::vector<int> origins;  // into Plan::origins

  // Best walked from its last element to its first, where the step before ended and the cache is warm.
  bool backwards = false;

  bool keeps_float32 = false;        // an anchor with float32 operands that are not rounded, at any precision
  std::optional<DType> input_bytes;  // of a product of bytes, whose weights are int8
  bool multiplies_float8 = false;    // both operands are such codes
  std::vector<View> results;         // of a routine
  std::vector<Limit> input_limits;   // of a convolution, over its input's axes: beyond them it holds anything

  // If it has code, a product computes its left operand by it, and does not read that from memory. It has a
  // loop for each axis of the operand, the last one reduced, and ends in the store that it replaces.
  // Attention computes its bias so.
  Region prologue;

  // If it has code, it runs before a product's epilogue, which reads what it stores for the same row. It has
  // a loop over the result's rows and a reduced one. See plan/norm_folding.h.
  Region row_prologue;
  bool completes_norm = false;  // then the result is not normalized, and may exceed the range of 16 bits

  // If it has code, it runs after a convolution's epilogue, and sums what that has stored. See
  // plan/pooling.h.
  Region pooling;

  bool has_packed_weights() const { return std::holds_alternative<PackedWeights>(attributes); }
  const View& operand_of_prologue() const { return operands[kind == StepKind::attention ? 3 : 0]; }
  bool has_prologue() const { return !prologue.code.empty(); }
  bool has_row_prologue() const { return !row_prologue.code.empty(); }
  bool has_pooling() const { return !pooling.code.empty(); }
  bool is_anchor() const { return kind >= StepKind::conv; }
  bool is_routine() const { return kind >= StepKind::scan && kind <= StepKind::custom; }
};

struct TensorInfo {
  std::string name;
  DType dtype;
  Shape shape;
};

// Steps are in an order in which they can run.
struct Plan {
  Precision precision = Precision::fp32;
  std::vector<TensorInfo> inputs, outputs;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Origin> origins;
  RangeChecks checks;
  // For each input, the output that extends it, or -1. No step reads such an input: it is put into the
  // leading corner of that output before the run.
  std::vector<int> grown_outputs;
  Bounds bounds;
  std::set<int> uncleared_inputs;  // whose padding need not be zeros
};

struct PlanOptions {
  Precision precision = Precision::fp32;
  int alignment = 1;                     // bytes, of the rows of an anchor's operands
  bool fuse_epilogues = true;            // false gives every anchor a step that only stores its result
  bool write_in_place = true;            // false assembles concatenations with a step of their own
  int64_t cache_bytes = INT64_MAX;       // steps that move more than this alternate in direction
  int64_t fewest_long_rows = 0;          // a softmax or norm with fewer is decomposed
  int64_t widest_attention = INT64_MAX;  // attention with wider heads is decomposed
  bool attends_in_bfloat16 = true;       // false decomposes a model's attention of that type
  bool fuse_short_reductions = true, fuse_transposes = true;  // false gives each a step of its own
  RecurrenceLimits recurrences;                               // larger layers are imported as their steps
  int64_t most_flops_with_prologue = 0;     // of a product of a few rows that takes in the step before it
  int64_t most_columns_with_prologue = 0;   // of a pointwise layer of many rows that takes in a map
  int64_t most_flops_with_folded_norm = 0;  // of each product around it
  int64_t most_rows_with_packed_weights = INT64_MAX;  // for more, a step unpacks them first
  ByteProducts byte_products = ByteProducts::none;
  bool pairs_columns = false;          // whether epilogues can read partners
  bool pools_in_convolutions = false;  // whether their steps can have a pooling
  bool surveys_masks = false;          // whether attention can skip tiles
  bool skips_padding = false;          // whether the back end heeds Limits
  bool cpu_kernels = false;            // whether the rewrites should prepare for those
  LiveSizes live_sizes;
};

// Fuses a graph into steps and gives every stored tensor a type and a layout. Buffers have no offsets yet.
// With a cache, it reads no large constant that it has read for another plan.
Plan make_plan(const Graph& graph, const PlanOptions& options, ConstantCache* constants = nullptr);

// The elements of a view of a constant buffer, dense and in the model's type.
Tensor constant_elements(const Plan& plan, const View& view);

std::string to_text(const Plan& plan);

}  // namespace outpace
