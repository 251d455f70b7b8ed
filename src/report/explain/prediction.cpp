#include "report/explain/prediction.h"

#include <algorithm>
#include <map>

namespace outpace {
namespace {

struct StepTotals {
  double count = 0, ms = 0, limit_ms = 0, bytes = 0;

  void add(const TimedStep& step) {
    ++count;
    ms += step.ms;
    limit_ms += step.limit_ms;
    bytes += static_cast<double>(step.bytes);
  }
};

}  // namespace

double predict_ms(const Plan& other, const Plan& measured, const Explanation& explanation) {
  std::map<std::string, StepTotals> identical, anchors, by_node;
  std::map<std::pair<std::string, Bound>, StepTotals> classes;  // by kind, precision and bound
  StepTotals everything;
  for (size_t i = 0; i < measured.steps.size(); ++i) {
    const TimedStep& step = explanation.steps[i];
    identical[signature_of(step)].add(step);
    classes[{step.kind + step.precision, step.bound}].add(step);
    everything.add(step);
    if (!measured.steps[i].is_anchor()) continue;
    anchors[step.kind + step.precision + step.shapes].add(step);
    by_node[step.name + step.precision].add(step);
  }
  double total_ms = 0;
  for (const TimedStep& step :
       planned_steps(other, explanation.nodes, explanation.limits, explanation.has_tensor_cores)) {
    if (const StepTotals& same = identical[signature_of(step)]; same.count > 0) {
      total_ms += same.ms / same.count;
    } else if (const StepTotals& like = anchors[step.kind + step.precision + step.shapes]; like.count > 0) {
      const double more_bytes = static_cast<double>(step.bytes) - like.bytes / like.count;
      total_ms += std::max(step.limit_ms,
                           like.ms / like.count + 1e3 * more_bytes / explanation.limits.bytes_per_second);
    } else {
      const StepTotals* peers = step.bound == Bound::compute ? &by_node[step.name + step.precision] : nullptr;
      if (peers == nullptr || peers->count == 0) peers = &classes[{step.kind + step.precision, step.bound}];
      if (peers->count == 0) peers = &everything;
      total_ms += step.limit_ms * (peers->limit_ms > 0 ? peers->ms / peers->limit_ms : 1);
    }
  }
  return total_ms;
}

}  // namespace outpace
