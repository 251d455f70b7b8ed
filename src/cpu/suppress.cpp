#include <algorithm>
#include <cstring>

#include "cpu/routines.h"
#include "cpu/threads.h"
#include "reference/boxes.h"

namespace outpace::cpu {
namespace {

using reference::Box;

struct ScoredBox {
  float score;
  uint32_t index;
};

struct Suppression {
  int64_t length, most;
  float floor, overlap;

  // Most scores are below the floor, so each few are first tested together.
  ScoredBox* candidates_among(const float* scores, ScoredBox* next) const {
    constexpr int64_t kTogether = 32;
    for (int64_t first = 0; first < length; first += kTogether) {
      const int64_t end = std::min(first + kTogether, length);
      int passing = 0;
#pragma omp simd reduction(+ : passing)
      for (int64_t i = first; i < end; ++i) passing += scores[i] > floor ? 1 : 0;
      for (int64_t i = first; passing > 0 && i < end; ++i) {
        if (scores[i] > floor) *next++ = {scores[i], static_cast<uint32_t>(i)};
      }
    }
    return next;
  }

  // Returns how many it chose. A heap puts no more in order than are looked at.
  int64_t choose(const float* corners, const float* scores, int64_t* chosen, std::byte* workspace) const {
    Box* const kept = reinterpret_cast<Box*>(workspace);
    auto* const first = reinterpret_cast<ScoredBox*>(kept + length);
    ScoredBox* last = candidates_among(scores, first);
    const auto is_worse = [](ScoredBox a, ScoredBox b) {
      return a.score < b.score || (a.score == b.score && a.index > b.index);
    };
    std::make_heap(first, last, is_worse);
    int64_t count = 0;
    while (last != first && count < most) {
      std::pop_heap(first, last--, is_worse);
      const Box box = Box::from_corners(corners + int64_t{4} * last->index);
      if (std::any_of(kept, kept + count, [&](const Box& better) { return better.overlaps(box, overlap); }))
        continue;
      kept[count] = box;
      chosen[count++] = last->index;
    }
    return count;
  }
};

}  // namespace

// Each row first fills its own share of the result, up to a mark, and those are then moved together.
Kernel suppress_kernel(const Step& step, int available_threads) {
  constexpr int64_t kEnd = -1;
  const std::vector<View>& operands = step.operands;
  const View& result = step.results[0];
  const int64_t classes = operands[1].shape[1], length = operands[1].shape[2],
                rows = operands[1].shape[0] * classes;
  const int64_t room = (result.shape[0] - 1) / rows;
  const int threads =
      threads_for(static_cast<double>(rows * length) * static_cast<double>(room), available_threads);
  const auto launch = [=](const Memory& memory) {
    const Suppression suppression{length, std::min(*elements_of<int64_t>(memory, operands[4]), room),
                                  *memory.floats(operands[2]), *memory.floats(operands[3])};
    auto* const positions = elements_of<int64_t>(memory, result);
    share_out(threads, rows, [&](int thread, int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const int64_t count = suppression.choose(memory.floats(operands[0]) + row / classes * length * 4,
                                                 memory.floats(operands[1]) + row * length,
                                                 positions + row * room, memory.workspaces[thread]);
        if (count < room) positions[row * room + count] = kEnd;
      }
    });
    int64_t count = 0;
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = row * room; i < (row + 1) * room && positions[i] != kEnd; ++i)
        positions[count++] = row * length + positions[i];
    }
    std::fill(positions + count, positions + rows * room, 0);
    positions[rows * room] = count;
  };
  return {"suppress", launch, length * int64_t{sizeof(Box) + sizeof(ScoredBox)}};
}

}  // namespace outpace::cpu
