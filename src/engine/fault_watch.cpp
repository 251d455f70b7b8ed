#include "engine/fault_watch.h"

#include <algorithm>
#include <utility>

namespace outpace {

bool FaultWatch::Watched::has_fault() const {
  return std::ranges::any_of(flags, [](uint64_t flag) { return flag != 0; });
}

// A context waits for its runs before it goes, so a record that only we hold changes no more.
void FaultWatch::watch(const Context& context) {
  std::shared_ptr<FaultRecord> record = context.fault_record();
  if (!record || on_fault_ == OnFault::ignore) return;
  std::erase_if(watched_,
                [](const Watched& each) { return each.record.use_count() == 1 && !each.has_fault(); });
  watched_.push_back({record->flags(), std::move(record)});
}

// One fault may cause others, in any segment, and those must not be laid to a later call.
std::optional<Error> FaultWatch::take_faults() {
  if (std::ranges::none_of(watched_, &Watched::has_fault)) return std::nullopt;
  std::optional<Error> first;
  for (const Watched& each : watched_) {
    std::optional<Error> fault = each.record->take();
    if (!first) first = std::move(fault);
  }
  return first;
}

void FaultWatch::begin_call() {
  if (const std::optional<Error> fault = take_faults()) {
    open_calls_ = 0;
    fail(fault->kind(),
         "an earlier call, which did not wait for the GPU, gave wrong outputs: {}. This call was not run.",
         fault->what());
  }
  ++open_calls_;
}

void FaultWatch::forget_earlier_calls() {
  take_faults();
  open_calls_ = 0;
}

void FaultWatch::check_call_so_far() {
  const int64_t calls = std::exchange(open_calls_, 0);
  if (const std::optional<Error> fault = take_faults()) {
    if (calls == 1) fail(fault->kind(), "{}.", fault->what());
    fail(fault->kind(),
         "the last call, or an earlier one that did not wait for the GPU, gave wrong outputs: {}.",
         fault->what());
  }
  open_calls_ = 1;
}

void FaultWatch::end_calls() {
  check_call_so_far();
  open_calls_ = 0;
}

}  // namespace outpace
