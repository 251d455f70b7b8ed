#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "cpu/anchors.h"
#include "cpu/matrices.h"
#include "cpu/team_interruption.h"
#include "cpu/threads.h"

namespace outpace::cpu {
namespace {

// Calls `work(matrix, first_row, rows)` for blocks of at most `block_rows` that cover the rows
// of so many matrices. It returns whether its products succeeded; if any did not, this fails.
void for_each_block(int64_t matrices, int64_t rows, int64_t block_rows, int threads,
                    const std::function<bool(int64_t, int64_t, int64_t)>& work) {
  const ThreadLimit limit(threads);
  const int64_t blocks = ceil_div(rows, block_rows);
  std::atomic<bool> failed = false;
  TeamInterruption interruption;
  share_out(threads, matrices * blocks, [&](int thread, int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end && !interruption.is_requested(thread); ++task) {
      const int64_t first_row = task % blocks * block_rows;
      if (!work(task / blocks, first_row, std::min(block_rows, rows - first_row))) failed = true;
    }
  });
  if (failed) fail(ErrorKind::device, "oneDNN ran out of memory in a matrix product; use smaller shapes");
}

}  // namespace

bool lower_matmul(Lowering& lowering, const Step& step) {
  // A call costs as much as this many multiplications do on tiles.
  constexpr int64_t kSmallestProduct = 128;
  const Shape& shape = step.operands[0].shape;
  if (shape[shape.size() - 2] * shape.back() * step.region.extents.back() < kSmallestProduct) return false;

  const Matrices left = Matrices::of_operand(lowering, step.operands[0]);
  const Matrices right = Matrices::of_operand(lowering, step.operands[1]);
  const Matrices result = Matrices::of_result(lowering, step.region.extents);
  const int threads = lowering.threads_for_step();
  // oneDNN shares out a lone product itself. A few are cut into rows, so that every thread has work.
  int64_t blocks = result.count() == 1 ? 1 : ceil_div(threads, result.count());
  // A call of oneDNN cannot be interrupted, so a product that takes seconds is cut too.
  constexpr int64_t kMostMultiplies = int64_t{1} << 34, kFewestRows = 64;
  const int64_t most_rows = std::max(kMostMultiplies / (result.columns() * left.columns()), kFewestRows);
  if (result.rows() > most_rows * (result.count() == 1 ? threads : blocks))
    blocks = round_up(ceil_div(result.rows(), most_rows), threads);
  const auto launch = [=, live = LiveExtents{step.region.extents, step.region.limits}](const Memory& memory) {
    const Shape extents = live.in(memory);
    const int64_t count = extents.size() > 2 ? result.count() / live.whole[0] * extents[0] : 1;
    const auto multiply = [&](int64_t matrix, int64_t first_row, int64_t rows) {
      return onednn::multiply(rows, extents.back(), left.columns(), 1, left.at(memory, matrix, first_row),
                              right.at(memory, matrix), result.data(memory, matrix, first_row),
                              result.leading());
    };
    for_each_block(count, extents.end()[-2], ceil_div(extents.end()[-2], blocks), threads,
                   std::cref(multiply));
  };
  lowering.add_kernel({"oneDNN sgemm", launch}, {left.view(), right.view()});
  if (result.needs_epilogue()) lowering.add_epilogue(result.view());
  return true;
}

}  // namespace outpace::cpu
