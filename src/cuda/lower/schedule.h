#pragma once

#include <string>
#include <vector>

#include "cuda/lower/tactic.h"

namespace outpace::cuda {

// How the threads of a GPU share a Region's loops.
struct Schedule {
  int team = 1;                // threads that share one reduction
  int threads = 128;           // in a block
  int parts = 1;               // above one, a first launch reduces this many parts and a second combines them
  int most_lanes = 8;          // elements that a thread handles together
  bool releases_late = false;  // a reduction lets the next kernel start only once the previous one has ended
  int coarsening = 1;          // a map's thread takes so many neighbours along an outer loop
  bool takes_patches =
      false;  // a block of a map that transposes takes a patch, and not a run of its last loop

  std::string name() const;
  bool operator==(const Schedule&) const = default;
};

// For a Region with simplified loops; best guess first. Dynamic ones depend on its sizes' buckets.
std::vector<Schedule> schedules_for(const Region& region, const DeviceSpec& device, bool dynamic);

// Whether memory runs along the last parallel loop of a reduction, as in pooling a channels-last map.
bool reduces_columns(const Region& region);

// Whether a Region can be reduced in parts: no reduction needs another, and only their results are stored.
bool is_divisible(const Region& region);

}  // namespace outpace::cuda
