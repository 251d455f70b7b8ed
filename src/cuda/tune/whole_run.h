#pragma once

#include <map>
#include <string>
#include <vector>

#include "cuda/driver/device_graph.h"
#include "cuda/tune/build.h"

namespace outpace::cuda {

// A plan's whole run on made-up inputs, recorded with one tactic or another for each step.
class WholeRun {
 public:
  // What a step runs, and the constants that it reads.
  struct Part {
    Commands commands;
    DeviceMemory constants;
  };

  // `options` has, for each step, all the tactics whose scratch memory must fit.
  WholeRun(Build& build, const std::vector<Tactics>& options);

  // The tactics must be compiled. They are those of `steps`.
  std::vector<Part> prepare(const std::vector<int>& steps, const Tactics& tactics);
  DeviceGraph record(const std::vector<Part>& parts) const;  // of all steps

 private:
  struct Room {
    int64_t scratch_bytes, counter_bytes;
    BufferId scratch;
    int64_t counters = 0;  // their offset
  };

  CUdeviceptr locate(int step, const Tactic& tactic, const Address& address) const;

  Build& build_;
  Plan plan_;                // with arena offsets, and with a scratch buffer for each step that needs one
  std::vector<Room> rooms_;  // by step
  std::map<BufferId, int64_t> offsets_;  // of the buffers outside the arena, which comes first
  DeviceMemory memory_;
  StepOrder order_;
};

}  // namespace outpace::cuda
