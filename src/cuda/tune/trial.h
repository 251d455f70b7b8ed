#pragma once

#include <map>
#include <string>
#include <vector>

#include "cuda/driver/resources.h"
#include "cuda/tune/build.h"
#include "cuda/tune/made_up_memory.h"

namespace outpace::cuda {

struct Contender {
  std::string name;
  const Tactic* tactic;
};

struct Outcome {
  std::string refusal;  // empty if the contender ran
  double microseconds = 0;
  bool timed_closely = false;   // false if single runs showed that it cannot win, or that it is very long
  std::vector<Tensor> samples;  // of each buffer that the step writes
};

// Runs one step's tactics against each other, all on the same made-up data and the real constants.
class TrialGround {
 public:
  explicit TrialGround(Build& build) : build_(build), stream_(build.launcher->stream()) {}

  // Their kernels must be compiled and their constants prepared. A fault names the step and the contender.
  std::vector<Outcome> run(int step, const std::vector<Contender>& contenders);

 private:
  struct Entry;

  void lay_out(const Step& step, const Tactics& tactics);
  void imitate_mask(const Step& step);
  Locator locator(const Tactic& tactic) const;
  void fill_with_noise(BufferId buffer);
  void reset_written(const Step& step);
  std::vector<Tensor> sample_written(const Step& step, std::string_view action) const;
  void run_singly(Entry& entry) const;
  void enter(const Step& step, const Tactic& tactic, double best_microseconds, Entry& entry);
  void time_closely(Entry& entry, int repetitions) const;

  Build& build_;
  Stream stream_;
  Event start_, end_;
  Noise noise_;
  DeviceMemory memory_;  // reused from step to step
  std::map<BufferId, int64_t> buffer_offsets_;
  ConstantOffsets constant_offsets_;
  int64_t scratch_offset_ = 0, scratch_bytes_ = 0, counters_offset_ = 0;
};

}  // namespace outpace::cuda
