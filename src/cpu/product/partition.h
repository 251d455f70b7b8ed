#pragma once

#include "cpu/product/geometry.h"

namespace outpace::cpu {

// Groups of rows by panels, and what a block of them costs beside its products.
struct Workload {
  int64_t groups = 1, rows = 1, panels = 1;
  int64_t most_rows = 1, most_panels = 1;  // of a block
  double row_cost = 0;                     // of preparing a row, in panels
  double panel_cost = 0;                   // of preparing a panel, in rows
  bool by_panels = false;                  // neighbouring tasks share panels, and not rows
};

struct Task {
  int64_t group;
  Range rows, panels;
};

// The division into blocks with which the threads finish soonest. No sum depends on it.
class Partition {
 public:
  Partition(const Workload& work, int threads);

  int64_t count() const { return work_.groups * row_blocks_ * panel_blocks_; }
  int64_t most_rows() const { return ceil_div(work_.rows, row_blocks_); }
  int64_t most_panels() const { return ceil_div(work_.panels, panel_blocks_); }
  Task operator[](int64_t index) const;

 private:
  double duration(int threads) const;

  Workload work_;
  int64_t row_blocks_, panel_blocks_;
};

}  // namespace outpace::cpu
