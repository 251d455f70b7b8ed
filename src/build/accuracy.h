#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/signature.h"

namespace outpace {

struct OutputCheck {
  std::string name;
  DType dtype = DType::f32;
  Shape shape;
  double relative_l2_error = 0;  // infinite where it cannot be measured
  double tolerance = 0;          // zero for integers and booleans
  std::string problem;           // empty if the output passed

  bool passed() const { return problem.empty(); }
};

using OutputNoise = std::map<std::string, double>;  // relative L2, by the output's name

// The relative L2 error that an output may have. Unless it is `fixed`, it follows from the coarser of
// the engine's precision and the output's own type, or from its quantization noise if that is larger.
struct Tolerance {
  Precision precision = Precision::fp32;
  std::optional<double> fixed;
  OutputNoise noise;

  double for_type(DType dtype) const;
  double for_output(const std::string& name, DType dtype) const;
};

// Types, shapes, integers and booleans must be exact.
OutputCheck check_output(const NamedTensor& actual, const Tensor& expected, const Tolerance& tolerance);

std::vector<OutputCheck> check_outputs(const std::vector<NamedTensor>& actual,
                                       const std::vector<Tensor>& expected, const Tolerance& tolerance);

bool all_passed(const std::vector<OutputCheck>& checks);

}  // namespace outpace
