#include <algorithm>

#include "cpu/anchors.h"
#include "cpu/matrices.h"
#include "cpu/simd/loops.h"

namespace outpace::cpu {
namespace {

// A block of scores stays in the second-level cache, but has enough rows to pay for packing K and V.
constexpr int64_t kScoresPerBlock = 65536;
constexpr int64_t kFewestRows = 32;

// Attention for a block of queries at a time, whose scores live in the thread's workspace.
struct BlockedAttention {
  Matrices queries, transposed_keys, values, result;
  std::optional<View> bias;  // f32, and contiguous along the keys
  Attention attention;
  int threads = 1;

  int64_t keys() const { return values.rows(); }
  int64_t score_stride() const { return round_up(keys(), kMaxLanes); }

  int64_t block_rows() const {
    const int64_t most = std::max(kScoresPerBlock / keys(), kFewestRows);
    return ceil_div(result.rows(), ceil_div(result.rows(), most));
  }

  bool attend(const Memory& memory, float* scores, int64_t head, int64_t first_row, int64_t rows) const {
    if (!onednn::multiply(rows, keys(), queries.columns(), static_cast<float>(attention.scale),
                          queries.at(memory, head, first_row), transposed_keys.at(memory, head), scores,
                          score_stride())) {
      return false;
    }
    const auto softmax = simd_loops().softmax;
    const float* first_bias = bias ? row_address(memory, *bias, head, first_row) : nullptr;
    for (int64_t row = 0; row < rows; ++row) {
      softmax(scores + row * score_stride(), bias ? first_bias + row * bias->strides[2] : nullptr,
              static_cast<int>(keys()), attention.zero_masked_rows);
    }
    return onednn::multiply(rows, result.columns(), keys(), 1, {scores, score_stride()},
                            values.at(memory, head), result.data(memory, head, first_row), result.leading());
  }

  void operator()(const Memory& memory) const {
    const auto work = [&](int thread, int64_t head, int64_t first_row, int64_t rows) {
      return attend(memory, reinterpret_cast<float*>(memory.workspaces[thread]), head, first_row, rows);
    };
    for_each_block(result, block_rows(), threads, std::cref(work));
  }
};

std::optional<View> bias_of(Lowering& lowering, const Step& step) {
  if (step.operands.size() < 4) return std::nullopt;
  const View& bias = step.operands[3];
  if (lowering.dtype_of(bias) == DType::f32 && (bias.shape[3] == 1 || bias.strides[3] == 1)) return bias;
  return lowering.copied(bias, DType::f32, row_major_order(4), 1);
}

}  // namespace

void lower_attention(Lowering& lowering, const Step& step) {
  const BlockedAttention blocks{Matrices::of_operand(lowering, step.operands[0]),
                                Matrices::of_operand(lowering, permuted(step.operands[1], {0, 1, 3, 2})),
                                Matrices::of_operand(lowering, step.operands[2]),
                                Matrices::of_result(lowering, step.region.extents),
                                bias_of(lowering, step),
                                std::get<Attention>(step.attributes),
                                lowering.threads_for_step()};
  std::vector<View> operands = {blocks.queries.view(), blocks.transposed_keys.view(), blocks.values.view()};
  if (blocks.bias) operands.push_back(*blocks.bias);
  const int64_t workspace_bytes = blocks.block_rows() * blocks.score_stride() * size_of(DType::f32);
  lowering.add_kernel({"blocked attention", blocks, workspace_bytes}, operands);
  if (blocks.result.needs_epilogue()) lowering.add_epilogue(blocks.result.view());
}

}  // namespace outpace::cpu
