#pragma once

#include <optional>
#include <string>
#include <vector>

#include "measure/benchmark.h"

namespace outpace {

// A change that Outpace can make by itself, built and timed in turns with the engine.
struct TriedRemedy {
  std::string kind;  // one of a fixed set of words, for programs
  std::string change, command;
  double before_ms = 0, after_ms = 0;  // of a call from and to host memory
  bool helps = false;                  // beyond the noise
  double error = 0;                    // the largest relative L2 change of an output
  std::string problem;                 // why it could not be tried

  double gain_ms() const { return before_ms - after_ms; }
};

// How the model was named on the command line.
struct Invocation {
  std::string model;
  bool is_engine_file = false;
  std::string samples_folder;
  std::vector<std::string> further_arguments;  // that EngineOptions does not tell, such as plug-ins
};

// Tries each remedy whose premise holds, for about `seconds`. The greatest gain comes first.
std::vector<TriedRemedy> try_remedies(const Invocation& invocation, const BuiltEngine& built,
                                      const Sample& inputs, const Benchmark& benchmark, double seconds);

}  // namespace outpace
