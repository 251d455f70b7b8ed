#pragma once

#include <span>
#include <string>
#include <vector>

#include "build/probes.h"
#include "engine/signature.h"

namespace outpace {

// Of the output that is furthest off.
struct OutputError {
  double size = 0;
  std::string name;
};

// Large ones become a fixed choice of their elements, so that those of all `runs` are quick to compare.
std::vector<NamedTensor> thinned(std::span<const NamedTensor> outputs, int64_t runs);

using Runs = std::span<const std::vector<NamedTensor>>;  // the outputs of each

// The L2 norm of a float output's error over all runs, relative to that of its distance from its own mean. An
// offset says nothing, and would hide the error of a classifier's scores.
OutputError output_error(Runs actual, Runs expected, const ValueNames& ignored);

}  // namespace outpace
