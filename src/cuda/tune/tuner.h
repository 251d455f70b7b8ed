#pragma once

#include <map>
#include <string>
#include <vector>

#include "cuda/tune/build.h"

namespace outpace::cuda {

// Choices made before a build.
struct Preferences {
  std::map<std::string, std::string> sealed;  // as in Seal::choices; those that do not fit are made anew
  std::vector<std::string> forced;            // by step, where not empty; the build fails if one is refused
};

struct Selection {
  std::vector<Tactic> tactics;                 // of each step, compiled
  std::map<std::string, std::string> choices;  // for the seal
};

// Picks a candidate for each step, and enters the names, notes and counts in the build's summary.
// Throws a Refusal if a step is left with none.
Selection select_tactics(Build& build, const Preferences& preferences);

}  // namespace outpace::cuda
