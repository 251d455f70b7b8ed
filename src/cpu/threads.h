#pragma once

#include <omp.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

// The threads are OpenMP's, which oneDNN uses too, so one pool serves all steps.
namespace outpace::cpu {

// Work of about `cycles` gets all threads or one. A team of any other size would make OpenMP end
// threads and start them again.
inline int threads_for(double cycles, int available) {
  constexpr double kCyclesWorthSharing = 12000;
  return cycles < kCyclesWorthSharing ? 1 : available;
}

// While it lives, oneDNN plans for and runs on at most this many threads when this thread calls it. oneDNN
// leaves work undone if it gets fewer than it asks for, so it is told only of those that are certain.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads) {
    omp_set_dynamic(0);
    const bool gets_team = omp_in_parallel() == 0 && omp_get_max_active_levels() > 0;
    omp_set_num_threads(gets_team ? std::min(threads, omp_get_thread_limit()) : 1);
  }
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit() {
    omp_set_num_threads(previous_);
    omp_set_dynamic(was_dynamic_);
  }

 private:
  int previous_ = omp_get_max_threads(), was_dynamic_ = omp_get_dynamic();
};

// Calls `work(thread, begin, end)` on even shares of [0, count). It must not throw.
template <typename Work>
void share_out(int threads, int64_t count, const Work& work) {
  if (threads == 1 || count == 1) return work(0, int64_t{0}, count);
#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    const int64_t begin = count * thread / omp_get_num_threads();
    const int64_t end = count * (thread + 1) / omp_get_num_threads();
    if (begin < end) work(thread, begin, end);
  }
}

// Calls `work(thread, task)` for each task in [0, count). It must not throw. A thread starts on an even
// share, whose data its cache may still hold, and then helps with the others.
template <typename Work>
void share_tasks(int threads, int64_t count, const Work& work) {
  if (threads == 1 || count == 1) {
    for (int64_t task = 0; task < count; ++task) work(0, task);
    return;
  }
  struct alignas(64) Share {
    std::atomic<int64_t> next;
    int64_t end = 0;
  };
  constexpr int kMostShares = 16;
  std::array<Share, kMostShares> shares;
  const int share_count = std::min(threads, kMostShares);
  for (int i = 0; i < share_count; ++i) {
    shares[i].next.store(count * i / share_count, std::memory_order_relaxed);
    shares[i].end = count * (i + 1) / share_count;
  }
#pragma omp parallel num_threads(threads)
  {
    const int thread = omp_get_thread_num();
    for (int i = 0; i < share_count; ++i) {
      Share& share = shares[(thread + i) % share_count];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
        if (task < share.end) work(thread, task);
      }
    }
  }
}

}  // namespace outpace::cpu
