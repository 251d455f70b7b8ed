#include <algorithm>
#include <bitset>
#include <map>

#include "plan/arena.h"

namespace outpace {
namespace {

// Bit i stands for the step that is i before another.
using Ancestors = std::bitset<1024>;

// The buffer that last held each byte of the arena.
class Tenants {
 public:
  // Returns the buffers that `id` displaces.
  std::vector<BufferId> move_in(BufferId id, const Buffer& buffer) {
    std::vector<BufferId> displaced;
    if (buffer.space != Space::arena || buffer.elements == 0) return displaced;
    const auto end = split_at(buffer.offset + buffer.byte_size());
    const auto begin = split_at(buffer.offset);
    for (auto range = begin; range != end; ++range) {
      if (range->second != kNobody) displaced.push_back(range->second);
    }
    begin->second = id;
    from_offset_.erase(std::next(begin), end);
    return displaced;
  }

 private:
  static constexpr BufferId kNobody = -1;

  std::map<int64_t, BufferId>::iterator split_at(int64_t offset) {
    return from_offset_.try_emplace(offset, std::prev(from_offset_.upper_bound(offset))->second).first;
  }

  std::map<int64_t, BufferId> from_offset_ = {{0, kNobody}};
};

// What the steps so far have done with a buffer.
struct History {
  std::vector<int> writers, readers;
  std::vector<BufferId> displaced;
};

// Leaves out the steps that another one implies, and marks all that come before `step`.
std::vector<int> without_implied(std::vector<int> earlier, int step, std::vector<Ancestors>& ancestors) {
  std::ranges::sort(earlier, std::greater());
  earlier.erase(std::unique(earlier.begin(), earlier.end()), earlier.end());
  Ancestors& known = ancestors[step];
  std::vector<int> needed;
  for (const int before : earlier) {
    const size_t distance = step - before;
    if (distance < known.size()) {
      if (known[distance]) continue;
      known |= ancestors[before] << distance;
      known.set(distance);
    }
    needed.push_back(before);
  }
  std::ranges::reverse(needed);
  return needed;
}

}  // namespace

// The last tenants of some memory already wait for those before them.
std::vector<std::vector<int>> step_dependencies(const Plan& plan) {
  std::vector<std::vector<int>> dependencies;
  std::vector<History> histories(plan.buffers.size());
  std::vector<Ancestors> ancestors(plan.steps.size());
  Tenants tenants;
  for (const Step& step : plan.steps) {
    const int index = static_cast<int>(dependencies.size());
    std::vector<int> earlier;
    const auto follow = [&](const std::vector<int>& steps) {
      earlier.insert(earlier.end(), steps.begin(), steps.end());
    };
    for (const BufferId id : step.reads) follow(histories[id].writers);
    for (const BufferId id : step.writes) {
      History& history = histories[id];
      if (history.writers.empty()) history.displaced = tenants.move_in(id, plan.buffers[id]);
      for (const BufferId tenant : history.displaced) {
        const History& past = histories[tenant];
        follow(past.readers);
        if (past.readers.empty() || past.readers.back() <= past.writers.back()) follow(past.writers);
      }
    }
    for (const BufferId id : step.reads) histories[id].readers.push_back(index);
    for (const BufferId id : step.writes) histories[id].writers.push_back(index);
    dependencies.push_back(without_implied(std::move(earlier), index, ancestors));
  }
  return dependencies;
}

}  // namespace outpace
