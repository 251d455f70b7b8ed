#pragma once

#include <memory>
#include <string>
#include <vector>

#include "build/accuracy.h"
#include "build/built_engine.h"
#include "verify/oracle.h"

namespace outpace {

enum class Cause : uint8_t {
  expected_outputs,  // the unoptimized float32 graph misses them too
  rounding,          // or overflow
  optimization,
  tactic,
  conditioning,  // every step is right, and the model magnifies float32's rounding
};

std::string_view cause_name(Cause cause);

struct Diagnosis {
  Cause cause = Cause::tactic;
  std::string text;                        // what was found, and what to do
  std::string node, op_type;               // the first ONNX node that diverges, if one was found
  std::string tactic;                      // of the step that computes it
  std::vector<std::string> optimizations;  // disabling these cures it
  OutputNoise excused;                     // with `conditioning`: the errors that rounding alone can cause
};

// Why an engine does not give `expected` for `inputs`. It builds a few dozen variants of the engine.
Diagnosis diagnose(const std::shared_ptr<const Engine>& engine, const Sample& inputs,
                   const std::vector<Tensor>& expected, const Tolerance& tolerance,
                   Oracle oracle = Oracle::unoptimized);

}  // namespace outpace
