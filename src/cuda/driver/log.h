#pragma once

#include <fmt/core.h>

#include <cstdio>
#include <string_view>
#include <utility>

#include "base/environment.h"
#include "base/stopwatch.h"

namespace outpace::cuda {

// Whether OUTPACE_LOG asks for every trial and phase on stderr.
inline bool logging() {
  const std::string value = environment("OUTPACE_LOG");
  return !value.empty() && value != "0";
}

// Flushed at once, so that the last line names what hung or crashed.
template <typename... Args>
void log_line(fmt::format_string<Args...> format, Args&&... args) {
  if (!logging()) return;
  std::fprintf(stderr, "%s\n", fmt::format(format, std::forward<Args>(args)...).c_str());
  std::fflush(stderr);
}

class PhaseLog {
 public:
  // Logs the time since the last phase, and starts the next.
  void end_phase(std::string_view phase) {
    log_line("phase {}: {:.1f} ms", phase, stopwatch_.milliseconds());
    stopwatch_ = {};
  }

 private:
  Stopwatch stopwatch_;
};

}  // namespace outpace::cuda
