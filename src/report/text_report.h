#pragma once

#include <string>
#include <vector>

#include "measure/benchmark.h"
#include "verify/verification.h"

// Results for a terminal. Notes and errors are left for the caller to print.
namespace outpace {

std::string text_report(const Verification& verification);
std::string text_report(const Benchmark& benchmark);
std::string text_report(const BuiltEngine& built);
std::string text_report(const std::vector<Component>& components);

}  // namespace outpace
