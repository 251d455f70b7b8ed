#include "plan/arena.h"

#include <algorithm>

#include "plan/occupancy.h"

namespace outpace {
namespace {

constexpr int64_t kAlignment = 256;
constexpr double kMostGrowthForOverlap = 1.25;

struct Lifetime {
  BufferId buffer;
  int64_t bytes;
  int first, last;  // steps, inclusive
  int64_t offset = 0;
};

std::vector<Lifetime> lifetimes_of(const Plan& plan) {
  std::vector<Lifetime> lifetimes(plan.buffers.size(), {-1});
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    for (const auto* accessed : {&plan.steps[step].reads, &plan.steps[step].writes}) {
      for (const BufferId id : *accessed) {
        const Buffer& buffer = plan.buffers[id];
        if (buffer.space != Space::arena) continue;
        if (lifetimes[id].buffer < 0) lifetimes[id] = {id, round_up(buffer.byte_size(), kAlignment), step};
        lifetimes[id].last = step;
      }
    }
  }
  std::erase_if(lifetimes, [](const Lifetime& lifetime) { return lifetime.buffer < 0; });
  return lifetimes;
}

int64_t peak_of(const std::vector<Lifetime>& lifetimes, size_t steps) {
  std::vector<int64_t> change(steps + 1);
  for (const Lifetime& lifetime : lifetimes) {
    change[lifetime.first] += lifetime.bytes;
    change[lifetime.last + 1] -= lifetime.bytes;
  }
  int64_t live = 0, peak = 0;
  for (const int64_t bytes : change) peak = std::max(peak, live += bytes);
  return peak;
}

// Places buffers in the given order, each at the lowest offset that is free for its lifetime.
int64_t place_in_order(std::vector<Lifetime>& lifetimes) {
  int steps = 0;
  for (const Lifetime& lifetime : lifetimes) steps = std::max(steps, lifetime.last + 1);
  Occupancy occupancy(steps);
  int64_t total = 0;
  for (Lifetime& lifetime : lifetimes) {
    lifetime.offset = occupancy.take(lifetime.first, lifetime.last, lifetime.bytes);
    total = std::max(total, lifetime.offset + lifetime.bytes);
  }
  return total;
}

// No order is best for every graph, so this keeps the better of largest first and earliest first.
int64_t pack(std::vector<Lifetime>& lifetimes) {
  std::vector<Lifetime> by_time = lifetimes;
  std::stable_sort(by_time.begin(), by_time.end(),
                   [](const Lifetime& a, const Lifetime& b) { return a.first < b.first; });
  lifetimes = by_time;
  std::stable_sort(lifetimes.begin(), lifetimes.end(),
                   [](const Lifetime& a, const Lifetime& b) { return a.bytes > b.bytes; });
  const int64_t size_first = place_in_order(lifetimes), time_first = place_in_order(by_time);
  if (time_first < size_first) lifetimes = by_time;
  return std::min(size_first, time_first);
}

// For each step, the last step in the run of independent steps that follows it.
std::vector<int> ends_of_waves(const Plan& plan) {
  std::vector<int> last_writer(plan.buffers.size(), -1), starts(plan.steps.size());
  int start = 0;
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    const auto& reads = plan.steps[step].reads;
    if (std::any_of(reads.begin(), reads.end(), [&](BufferId id) { return last_writer[id] >= start; }))
      start = step;
    starts[step] = start;
    for (const BufferId id : plan.steps[step].writes) last_writer[id] = step;
  }
  std::vector<int> ends(starts.size());
  for (int step = static_cast<int>(ends.size()) - 1; step >= 0; --step)
    ends[step] = step + 1 < ends.size() && starts[step + 1] == starts[step] ? ends[step + 1] : step;
  return ends;
}

}  // namespace

ArenaSize assign_arena(Plan& plan, bool overlap) {
  std::vector<Lifetime> lifetimes = lifetimes_of(plan);
  ArenaSize size{pack(lifetimes), peak_of(lifetimes, plan.steps.size())};
  if (overlap) {
    std::vector<Lifetime> longer = lifetimes;
    const std::vector<int> ends = ends_of_waves(plan);
    for (Lifetime& lifetime : longer) lifetime.last = ends[lifetime.last];
    const int64_t bytes = pack(longer);
    if (bytes <= size.bytes ||
        static_cast<double>(bytes) <= kMostGrowthForOverlap * static_cast<double>(size.peak_live_bytes)) {
      lifetimes = longer;
      size.bytes = bytes;
    }
  }
  for (const Lifetime& lifetime : lifetimes) plan.buffers[lifetime.buffer].offset = lifetime.offset;
  return size;
}

}  // namespace outpace
