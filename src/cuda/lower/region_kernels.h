#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cuda/lower/tactic_writer.h"

namespace outpace::cuda {

// How the threads of a GPU share a Region's loops.
struct Schedule {
  int team = 1;        // threads that share one reduction
  int threads = 128;   // in a block
  int parts = 1;       // above one, a first launch reduces this many parts and a second combines them
  int most_lanes = 8;  // elements that a thread handles together

  std::string name() const;
  bool operator==(const Schedule&) const = default;
};

// For a Region with simplified loops; best guess first.
std::vector<Schedule> schedules_for(const Region& region, const DeviceSpec& device);

// Adds the launches that run a Region with simplified loops.
void add_region(TacticWriter& tactic, const Region& region, const Schedule& schedule,
                const DeviceSpec& device);

// The same for any Region, on the best-guess schedule.
void add_region(TacticWriter& tactic, const Region& region, const DeviceSpec& device);

}  // namespace outpace::cuda
