#pragma once

#include <memory>
#include <shared_mutex>
#include <string>
#include <vector>

#include "cuda/driver/command.h"
#include "cuda/driver/resources.h"

namespace outpace::cuda {

// Recordings share it. A wait for the whole GPU holds it alone, since it would fail and spoil them.
std::shared_mutex& recordings_mutex();

// How the steps of a graph wait for each other.
struct StepOrder {
  std::vector<std::vector<int>> dependencies;  // of each step; if empty, the steps form one chain
  bool programmatic = false;                   // our kernels start while the kernels before them finish
};

// Steps recorded once, to be replayed by a single call. Commands that cannot be recorded split them into
// several graphs, and are enqueued between those.
class DeviceGraph {
 public:
  DeviceGraph() = default;
  // Settles for a plainer schedule if the driver refuses this one. Library calls must have run before.
  DeviceGraph(const Stream& stream, const std::vector<Commands>& steps, const StepOrder& schedule);

  void launch(const Stream& stream) const;
  // Milliseconds of each of `runs` launches back to back, after one that is not timed.
  std::vector<double> time(const Stream& stream, int runs, std::string_view action) const;

  int kernel_count() const { return kernel_count_; }
  const std::vector<std::string>& notes() const { return notes_; }  // what was given up, and why

 private:
  void build_best(const Stream& stream, const std::vector<Commands>& steps, const StepOrder& schedule);
  void build(const Stream& stream, const std::vector<Commands>& steps, const StepOrder& schedule);

  std::vector<std::function<void(CUstream)>> pieces_;
  int kernel_count_ = 0;
  std::vector<std::string> notes_;
};

}  // namespace outpace::cuda
