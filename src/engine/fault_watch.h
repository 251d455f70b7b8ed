#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "plan/backend.h"
#include "plan/fault_record.h"

namespace outpace {

// What a run does about an index out of range. Inputs that we made up may hold such.
enum class OnFault : uint8_t { fail, ignore };

// Turns what one thread's contexts record into errors, each once. It waits for the device only after a fault.
class FaultWatch {
 public:
  explicit FaultWatch(OnFault on_fault) : on_fault_(on_fault) {}

  void watch(const Context& context);

  // Fails for what earlier calls have recorded by now.
  void begin_call();
  // Where no call leaves work pending, what is left comes from one that has failed anyway.
  void forget_earlier_calls();
  // These two are for when the device has done all that it was given.
  void check_call_so_far();
  void end_calls();

 private:
  struct Watched {
    std::span<const volatile uint64_t> flags;  // here, because every call reads those of every context
    std::shared_ptr<FaultRecord> record;

    bool has_fault() const;
  };

  std::optional<Error> take_faults();

  OnFault on_fault_;
  std::vector<Watched> watched_;
  int64_t open_calls_ = 0;  // that have begun, and may not have ended
};

}  // namespace outpace
