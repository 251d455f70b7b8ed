#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "plan/plan.h"

namespace outpace {

// Turns the last outputs of a plan, which are the flags of `checks`, into buffers of Space::faults.
void adopt_checks(Plan& plan, RangeChecks checks);

bool writes_faults(const Plan& plan, const Step& step);

// What the runs of one context have found wrong. A run writes only the flags of checks that fail, so a
// fault stays until it is taken, and a sound run touches nothing.
class FaultRecord {
 public:
  static int64_t bytes_for(const Plan& plan);

  // `memory` is on the host, where the device can write it. `wait` returns once the context's runs have
  // ended.
  FaultRecord(const Plan& plan, std::shared_ptr<std::byte> memory, std::function<void()> wait = {});

  std::byte* address_of(const Buffer& buffer) const { return memory_.get() + buffer.offset; }
  std::span<const volatile uint64_t> flags() const { return flags_; }  // all zero unless there is a fault

  // The first check that failed. It waits, so that no run under way leaves a part of the fault behind.
  std::optional<Error> take();

 private:
  RangeChecks checks_;
  std::shared_ptr<std::byte> memory_;
  std::span<volatile uint64_t> flags_;
  std::function<void()> wait_;
};

}  // namespace outpace
