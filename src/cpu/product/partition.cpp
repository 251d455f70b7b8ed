#include "cpu/product/partition.h"

namespace outpace::cpu {

Partition::Partition(const Workload& work, int threads)
    : work_(work),
      row_blocks_(ceil_div(work.rows, work.most_rows)),
      panel_blocks_(ceil_div(work.panels, work.most_panels)) {
  constexpr int kMostExtraBlocks = 64;
  const int extra = std::min(4 * (threads - 1), kMostExtraBlocks);
  const int64_t most_row_blocks = std::min(work.rows, row_blocks_ + extra);
  const int64_t most_panel_blocks = std::min(work.panels, panel_blocks_ + extra);
  const int64_t fewest_panel_blocks = panel_blocks_;
  double best = duration(threads);
  for (Partition trial = *this; trial.row_blocks_ <= most_row_blocks; ++trial.row_blocks_) {
    for (trial.panel_blocks_ = fewest_panel_blocks; trial.panel_blocks_ <= most_panel_blocks;
         ++trial.panel_blocks_) {
      if (trial.duration(threads) >= best) continue;
      best = trial.duration(threads);
      *this = trial;
    }
  }
}

// Threads do not keep pace, so one of them waits for a part of the last task.
double Partition::duration(int threads) const {
  constexpr double kWaitedShare = 0.1;
  const double rows = static_cast<double>(work_.rows) / static_cast<double>(row_blocks_);
  const double panels = static_cast<double>(work_.panels) / static_cast<double>(panel_blocks_);
  const double preparation = rows * work_.row_cost + panels * work_.panel_cost;
  const auto largest = static_cast<double>(most_rows() * most_panels());
  const auto rounds = static_cast<double>(ceil_div(count(), threads));
  return (rounds - 1) * (rows * panels + preparation) + (1 + kWaitedShare) * (largest + preparation);
}

Task Partition::operator[](int64_t index) const {
  const int64_t across = work_.groups * panel_blocks_;
  const int64_t row_block = work_.by_panels ? index % row_blocks_ : index / across;
  const int64_t column_block = work_.by_panels ? index / row_blocks_ : index % across;
  return {column_block / panel_blocks_, even_part(work_.rows, row_blocks_, row_block),
          even_part(work_.panels, panel_blocks_, column_block % panel_blocks_)};
}

}  // namespace outpace::cpu
