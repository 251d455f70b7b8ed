#pragma once

#include <string>
#include <vector>

#include "measure/benchmark.h"
#include "verify/verification.h"

// Results for programs. Fields are added over time, and never renamed or removed. See docs/cli.md.
namespace outpace {

std::string json_report(const std::vector<Verification>& verifications);
std::string json_report(const Benchmark& benchmark);

// Any bytes as a JSON string, with its quotes.
std::string json_quoted(const std::string& text);

}  // namespace outpace
