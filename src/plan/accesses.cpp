#include "plan/accesses.h"

#include <algorithm>
#include <map>

#include "base/model_limits.h"

namespace outpace {

void add_to_total(int64_t& total, int64_t more, std::string_view unit) {
  total += more;
  require_within_limit(total <= kMostPlanTotal, "a run would take more than 2^61 {}, which is the limit",
                       unit);
}

void record_accesses(const std::vector<Buffer>& buffers, Step& step) {
  std::map<BufferId, int64_t> read, written;  // elements
  for (const View& operand : step.operands) read[operand.buffer] += element_count(operand.shape);
  for (const View& result : step.results) written[result.buffer] += element_count(result.shape);
  // What one of its regions hands to another is no input of the step.
  for (const Region* region : {&step.row_prologue, &step.region, &step.pooling}) {
    const std::map<BufferId, int64_t> handed_over = written;
    for (const Instruction& each : region->code) {
      if (each.buffer < 0 || (each.code == Code::load && handed_over.contains(each.buffer))) continue;
      (each.code == Code::load ? read : written)[each.buffer] += reach_of(*region, each);
    }
  }
  step.bytes = 0;
  const auto list = [&](const std::map<BufferId, int64_t>& accesses) {
    std::vector<BufferId> ids;
    for (const auto& [id, elements] : accesses) {
      ids.push_back(id);
      add_to_total(step.bytes, std::min(elements, buffers[id].elements) * size_of(buffers[id].dtype),
                   "bytes");
    }
    return ids;
  };
  step.reads = list(read);
  step.writes = list(written);
}

BufferUses::BufferUses(Plan& plan) : readers(plan.buffers.size()), writers(plan.buffers.size()) {
  for (Step& step : plan.steps) {
    for (const BufferId id : step.reads) readers[id].push_back(&step);
    for (const BufferId id : step.writes) writers[id].push_back(&step);
  }
}

void remove_idle_steps(Plan& plan) {
  std::erase_if(plan.steps, [](const Step& step) { return step.writes.empty() && !step.is_routine(); });
}

}  // namespace outpace
