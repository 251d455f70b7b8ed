#pragma once

#include <optional>

#include "onnx/import/ops/control_context.h"

namespace outpace::onnx {

// Lives while a loop is imported, and refuses it as soon as it is clear that it is too long.
class LoopLimits {
 public:
  // `steps` is given if nothing can end the loop sooner, and `most_steps` is its count of trips if it has
  // one.
  LoopLimits(ControlContext& context, std::optional<int64_t> steps, int64_t most_steps);
  LoopLimits(const LoopLimits&) = delete;
  LoopLimits& operator=(const LoopLimits&) = delete;
  ~LoopLimits() { context_.steps_of_open_loops_ = outer_steps_; }

  // `awaits_data` says that data decides whether the loop goes on.
  void check_after(int64_t steps_done, bool awaits_data);

 private:
  void check_trend(int64_t steps_done, int64_t steps);

  ControlContext& context_;
  std::optional<int64_t> steps_;
  int64_t outer_steps_;
  bool is_open_ended_;
  int64_t imported_before_, operations_at_sample_ = 0;
};

}  // namespace outpace::onnx
