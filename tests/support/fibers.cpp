#include "support/fibers.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <vector>

#include "base/error.h"

namespace outpace::testing {
namespace {

constexpr int kWarpSize = 32;
constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = size_t{256} << 10;

struct Fiber {
  ucontext_t context;
  bool waiting = false, finished = false;
  std::array<std::byte, 32> offered[2] = {};  // exchanges take turns, so that one barrier each is enough
  int exchanges = 0;
};

class Grid {
 public:
  Grid(HostKernel kernel, void* const* arguments, int64_t blocks, int threads)
      : kernel_(kernel),
        arguments_(arguments),
        fibers_(threads),
        at_exchange_((threads + kWarpSize - 1) / kWarpSize),
        thread_{{}, {}, {static_cast<unsigned>(blocks)}, synchronize, gather} {
    for (Fiber& fiber : fibers_) getcontext(&fiber.context);
  }

  void run_block(unsigned block) {
    static const auto stacks = std::make_unique_for_overwrite<std::byte[]>(kMostThreads * kStackBytes);
    active = this;
    thread_.block.x = block;
    for (int id = 0; id < size(); ++id) {
      Fiber& fiber = fibers_[id];
      fiber.finished = false;
      fiber.context.uc_stack = {.ss_sp = &stacks[id * kStackBytes], .ss_size = kStackBytes};
      fiber.context.uc_link = &scheduler_;
      makecontext(&fiber.context, start, 0);
    }
    for (bool moved = true; moved;) {
      moved = false;
      for (int first = 0; first < size(); first += kWarpSize) {
        while (advance_warp(first)) moved = true;
      }
    }
    ensure(std::ranges::all_of(fibers_, &Fiber::finished), "every thread reaches each barrier and shuffle");
  }

 private:
  static void start() {
    active->kernel_(&active->thread_, active->arguments_);
    active->current().finished = true;
  }

  static void synchronize() { active->meet(active->at_barrier_, 0, active->size()); }

  static void gather(const void* own, int bytes, void* all) {
    const int warp = static_cast<int>(active->thread_.thread.x) / kWarpSize;
    const int turn = active->current().exchanges++ % 2;
    std::memcpy(active->current().offered[turn].data(), own, bytes);
    active->meet(active->at_exchange_[warp], warp * kWarpSize, kWarpSize);
    for (int64_t lane = 0; lane < std::min(kWarpSize, active->size() - warp * kWarpSize); ++lane) {
      std::memcpy(static_cast<std::byte*>(all) + lane * bytes,
                  active->fibers_[int64_t{warp} * kWarpSize + lane].offered[turn].data(), bytes);
    }
  }

  // Returns once `count` threads, from `first` on, have all called it.
  void meet(int& arrived, int first, int count) {
    current().waiting = true;
    if (++arrived == count) {
      arrived = 0;
      for (int id = first; id < first + count; ++id) fibers_[id].waiting = false;
    }
    swapcontext(&current().context, &scheduler_);
  }

  bool advance_warp(int first) {
    bool moved = false;
    for (int id = first; id < std::min(first + kWarpSize, size()); ++id) {
      if (fibers_[id].waiting || fibers_[id].finished) continue;
      thread_.thread.x = id;
      swapcontext(&scheduler_, &fibers_[id].context);
      moved = true;
    }
    return moved;
  }

  Fiber& current() { return fibers_[thread_.thread.x]; }
  int size() const { return static_cast<int>(fibers_.size()); }

  static inline Grid* active = nullptr;  // a fiber's entry point takes no pointer

  HostKernel kernel_;
  void* const* arguments_;
  std::vector<Fiber> fibers_;
  std::vector<int> at_exchange_;
  int at_barrier_ = 0;
  GpuThread thread_;
  ucontext_t scheduler_{};
};

}  // namespace

void run_grid(HostKernel kernel, void* const* arguments, int64_t blocks, int threads) {
  ensure(blocks > 0 && threads > 0 && threads <= kMostThreads, "a launch has a size that a GPU accepts");
  Grid grid(kernel, arguments, blocks, threads);
  for (int64_t block = 0; block < blocks; ++block) grid.run_block(static_cast<unsigned>(block));
}

}  // namespace outpace::testing
