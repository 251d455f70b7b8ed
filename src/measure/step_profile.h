#pragma once

#include <string>
#include <vector>

#include "measure/recorded_run.h"

namespace outpace {

struct StepProfile {
  StepKind kind = StepKind::map;
  std::string tactic;
  double microseconds = 0;
  int64_t flops = 0, bytes = 0;
  std::vector<Shape> operand_shapes;  // of a convolution, product or attention
  Shape result_shape;                 // for other steps, their independent loops
  Shape reduced_shape;                // the loops that a reduction runs over
  std::vector<std::string> origins;   // names of ONNX nodes

  double tflops_per_second() const;
  double gigabytes_per_second() const;
};

std::vector<StepProfile> profile_steps(const RecordedRun& run, Timer& timer, int runs);

}  // namespace outpace
