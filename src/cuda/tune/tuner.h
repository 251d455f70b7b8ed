#pragma once

#include <map>
#include <string>
#include <vector>

#include "cuda/tune/build.h"

namespace outpace::cuda {

struct Selection {
  std::vector<Tactic> tactics;                 // of each step, compiled
  std::map<std::string, std::string> choices;  // for the blob
};

// Picks a candidate for each step, and enters the names, notes and counts in the build's summary.
// Throws a Refusal if a step is left with none.
// `saved` is as in CompiledBlob::choices; those that do not fit are made anew.
Selection select_tactics(Build& build, const std::map<std::string, std::string>& saved);

}  // namespace outpace::cuda
