#include "onnx/import/ops/loop_limits.h"

#include "base/model_limits.h"

namespace outpace::onnx {
namespace {

// The first steps may differ from the rest, and a chunk has up to so many.
constexpr int64_t kSampledSteps = 32;
constexpr int64_t kCostOfAStep = 2;  // counting it and testing the condition

}  // namespace

LoopLimits::LoopLimits(ControlContext& context, std::optional<int64_t> steps, int64_t most_steps)
    : context_(context),
      steps_(steps),
      outer_steps_(context.steps_of_open_loops_),
      is_open_ended_(!steps && most_steps > kMostLoopSteps),
      imported_before_(context.imported_nodes()) {
  const int64_t count = std::max<int64_t>(steps.value_or(1), 1);
  require_within_limit(count <= kMostLoopSteps,
                       "it never ends, or only after more than the {} iterations that a loop may take",
                       kMostLoopSteps);
  require_within_limit(count * outer_steps_ <= kMostLoopSteps,
                       "with the loops around it, it takes {} iterations, and the limit is {}",
                       count * outer_steps_, kMostLoopSteps);
  context.steps_of_open_loops_ *= count;
}

void LoopLimits::check_trend(int64_t steps_done, int64_t steps) {
  const int64_t operations = context_.operations();
  if (steps_done == kSampledSteps) operations_at_sample_ = operations;
  if (steps_done != 2 * kSampledSteps) return;
  const int64_t expected =
      operations + (operations - operations_at_sample_) * (steps - steps_done) / kSampledSteps;
  require_within_limit(expected <= kMostOperations,
                       "its {} iterations come to about {} operations, and the limit is {}", steps, expected,
                       kMostOperations);
}

void LoopLimits::check_after(int64_t steps_done, bool awaits_data) {
  require_within_limit(
      steps_done <= kMostLoopSteps && context_.operations() <= kMostOperations,
      "it has not ended after {} iterations, and a run may take at most {} of them or {} operations",
      steps_done, kMostLoopSteps, kMostOperations);
  if (steps_) check_trend(steps_done, *steps_);
  is_open_ended_ = is_open_ended_ && !awaits_data;
  require_within_limit(
      !is_open_ended_ || context_.imported_nodes() - imported_before_ + kCostOfAStep * steps_done <=
                             kMostOpenEndedOperations,
      "it may never end: its condition depends on no data, and still holds after {} iterations. Such a "
      "loop may take {} operations, unless it has a trip count of at most {}",
      steps_done, kMostOpenEndedOperations, kMostLoopSteps);
}

}  // namespace outpace::onnx
