#pragma once

#include <optional>
#include <unordered_set>
#include <vector>

#include "ir/builder.h"
#include "ir/range_check.h"

namespace outpace::onnx {

// The checks that the next segment is to make.
class PendingChecks {
 public:
  // `x` holds integers. The check counts only if the rank-0 `applies` is true.
  void add(Value x, RangeCheck check, std::optional<Value> applies);

  struct Taken {
    RangeChecks checks;
    std::vector<Value> outputs;  // of their flags
  };
  Taken take();

 private:
  RangeChecks checks_;
  std::vector<Value> offences_;  // for each check, a row with the flag that each element alone would give
  std::unordered_set<NodeId> seen_;
};

}  // namespace outpace::onnx
