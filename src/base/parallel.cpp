#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <fstream>
#include <system_error>
#include <thread>
#include <vector>

#include "base/interruption.h"
#include "base/shape.h"
#include "base/stopwatch.h"

namespace outpace {
namespace {

thread_local bool inside_parallel_work = false;

int64_t affinity_cores() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof(set), &set) == 0) return CPU_COUNT(&set);
  return std::thread::hardware_concurrency();
}

// The cores' worth of time that the control group allows, or zero if it sets no limit.
int64_t quota_cores() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? ceil_div(quota, period) : 0;
}

void work_unless_interrupted(const std::function<void(int64_t)>& work, int64_t index) {
  check_interruption();
  work(index);
}

}  // namespace

int usable_cores() {
  static const int64_t quota = quota_cores();
  const int64_t cores = std::max<int64_t>(affinity_cores(), 1);
  return static_cast<int>(quota > 0 ? std::min(cores, quota) : cores);
}

void parallel_for(int64_t count, const std::function<void(int64_t)>& work) {
  if (count <= 1 || inside_parallel_work) {
    for (int64_t index = 0; index < count; ++index) work_unless_interrupted(work, index);
    return;
  }
  std::atomic<int64_t> next = 0;
  std::atomic<bool> failed = false;
  std::exception_ptr failure;
  const auto take_work = [&] {
    inside_parallel_work = true;
    try {
      for (int64_t index = next++; index < count && !failed; index = next++)
        work_unless_interrupted(work, index);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    inside_parallel_work = false;
  };
  std::vector<std::jthread> threads(std::min<int64_t>(count, usable_cores()) - 1);
  for (std::jthread& thread : threads) {
    try {
      thread = std::jthread(take_work);
    } catch (const std::system_error&) {
      break;  // the threads that did start take over the work
    }
  }
  take_work();
  threads.clear();  // joins them
  if (failure) std::rethrow_exception(failure);
}

void parallel_if_slow(int64_t count, const std::function<void(int64_t)>& work) {
  constexpr double kMillisecondsAlone = 3;
  const Stopwatch elapsed;
  int64_t done = 0;
  while (done < count && elapsed.milliseconds() < kMillisecondsAlone) work(done++);
  parallel_for(count - done, [&](int64_t index) { work(done + index); });
}

void parallel_ranges(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work) {
  grain = std::max<int64_t>(grain, 1);
  parallel_for(ceil_div(count, grain),
               [&](int64_t range) { work(range * grain, std::min(count, (range + 1) * grain)); });
}

}  // namespace outpace
