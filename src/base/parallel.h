#pragma once

#include <cstdint>
#include <functional>

namespace outpace {

int usable_cores();  // respects affinity and container quotas

// Runs `work(0)` to `work(count - 1)` on short-lived threads and rethrows the first failure.
// For build-time work; a call from inside `work` runs on the calling thread. It may be interrupted.
void parallel_for(int64_t count, const std::function<void(int64_t)>& work);

// The same, but threads start only after the first few milliseconds. For many short items, which often take
// less time together than starting a thread on each core does.
void parallel_if_slow(int64_t count, const std::function<void(int64_t)>& work);

// `parallel_for` over `work(begin, end)`, for ranges of `grain` items that cover [0, count).
void parallel_ranges(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& work);

}  // namespace outpace
