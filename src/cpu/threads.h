#pragma once

#include <omp.h>

#include <cstdint>

// The threads are OpenMP's, which oneDNN uses too, so one pool serves all steps.
namespace outpace::cpu {

// Work of about `cycles` gets all threads or one. A team of any other size would make OpenMP end
// threads and start them again.
inline int threads_for(double cycles, int available) {
  constexpr double kCyclesWorthSharing = 12000;
  return cycles < kCyclesWorthSharing ? 1 : available;
}

// While it lives, oneDNN plans for and runs on this many threads when this thread calls it.
class ThreadLimit {
 public:
  explicit ThreadLimit(int threads) : previous_(omp_get_max_threads()) { omp_set_num_threads(threads); }
  ThreadLimit(const ThreadLimit&) = delete;
  ThreadLimit& operator=(const ThreadLimit&) = delete;
  ~ThreadLimit() { omp_set_num_threads(previous_); }

 private:
  int previous_;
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

}  // namespace outpace::cpu
