#include "plan/arena.h"

#include <algorithm>
#include <map>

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

std::vector<BufferId> accessed_by(const Step& step) {
  std::vector<BufferId> ids = step.reads;
  ids.insert(ids.end(), step.writes.begin(), step.writes.end());
  return ids;
}

std::vector<Lifetime> lifetimes_of(const Plan& plan) {
  std::map<BufferId, Lifetime> by_buffer;
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    for (const BufferId id : accessed_by(plan.steps[step])) {
      const Buffer& buffer = plan.buffers[id];
      if (buffer.space != Space::arena) continue;
      by_buffer.try_emplace(id, Lifetime{id, round_up(buffer.byte_size(), kAlignment), step, step})
          .first->second.last = step;
    }
  }
  std::vector<Lifetime> lifetimes;
  lifetimes.reserve(by_buffer.size());
  for (const auto& entry : by_buffer) lifetimes.push_back(entry.second);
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
  int64_t total = 0;
  for (auto next = lifetimes.begin(); next != lifetimes.end(); ++next) {
    std::vector<std::pair<int64_t, int64_t>> taken;
    for (auto placed = lifetimes.begin(); placed != next; ++placed) {
      if (placed->first <= next->last && next->first <= placed->last)
        taken.emplace_back(placed->offset, placed->bytes);
    }
    std::sort(taken.begin(), taken.end());
    next->offset = 0;
    for (const auto& [offset, bytes] : taken) {
      if (next->offset + next->bytes <= offset) break;
      next->offset = std::max(next->offset, offset + bytes);
    }
    total = std::max(total, next->offset + next->bytes);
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
  std::vector<int> last_writer(plan.buffers.size(), -1), ends(plan.steps.size());
  int start = 0;
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    const auto& reads = plan.steps[step].reads;
    if (std::any_of(reads.begin(), reads.end(), [&](BufferId id) { return last_writer[id] >= start; }))
      start = step;
    std::fill(ends.begin() + start, ends.begin() + step + 1, step);
    for (const BufferId id : plan.steps[step].writes) last_writer[id] = step;
  }
  return ends;
}

bool share_memory(const Buffer& a, const Buffer& b) {
  return a.space == Space::arena && b.space == Space::arena && a.offset < b.offset + b.byte_size() &&
         b.offset < a.offset + a.byte_size();
}

bool must_follow(const Plan& plan, const Step& later, const Step& earlier) {
  for (const BufferId id : later.reads) {
    if (std::find(earlier.writes.begin(), earlier.writes.end(), id) != earlier.writes.end()) return true;
  }
  for (const BufferId written : later.writes) {
    for (const auto* ids : {&earlier.reads, &earlier.writes}) {
      const auto collides = [&](BufferId id) {
        return id != written && share_memory(plan.buffers[id], plan.buffers[written]);
      };
      if (std::any_of(ids->begin(), ids->end(), collides)) return true;
    }
  }
  return false;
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

std::vector<std::vector<int>> step_dependencies(const Plan& plan) {
  const int count = static_cast<int>(plan.steps.size());
  std::vector<std::vector<int>> dependencies(count);
  for (int step = 0; step < count; ++step) {
    std::vector<bool> implied(step);
    for (int earlier = step - 1; earlier >= 0; --earlier) {
      if (!implied[earlier]) {
        if (!must_follow(plan, plan.steps[step], plan.steps[earlier])) continue;
        dependencies[step].push_back(earlier);
      }
      for (const int before : dependencies[earlier]) implied[before] = true;
    }
    std::reverse(dependencies[step].begin(), dependencies[step].end());
  }
  return dependencies;
}

}  // namespace outpace
