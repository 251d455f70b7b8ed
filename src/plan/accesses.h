#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "plan/plan.h"

// The records of which step touches which buffer, for the passes that write and merge steps.
namespace outpace {

// Fails beyond a limit under which no sum over a plan's buffers or steps can overflow.
void add_to_total(int64_t& total, int64_t more, std::string_view unit);

template <typename MaybeConstStep>
auto regions_of(MaybeConstStep& step) {
  return std::array{&step.prologue, &step.row_prologue, &step.region, &step.pooling};
}

// Sets the step's reads, writes and bytes.
void record_accesses(const std::vector<Buffer>& buffers, Step& step);

// For each buffer, its steps in order.
struct BufferUses {
  explicit BufferUses(Plan& plan);

  std::vector<std::vector<Step*>> readers, writers;
};

// Removes the steps whose writes were cleared when others took over their work.
void remove_idle_steps(Plan& plan);

}  // namespace outpace
