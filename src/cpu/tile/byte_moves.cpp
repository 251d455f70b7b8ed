#include "cpu/tile/byte_moves.h"

#include <algorithm>
#include <cstring>

#include "cpu/threads.h"

namespace outpace::cpu {
namespace {

// Whether the instruction treats all of the innermost loop alike.
bool only_moves_runs(const Instruction& each, int loop, const std::vector<Buffer>& buffers) {
  if (!std::ranges::all_of(
          each.guard, [&](const Index& index) { return index.is_affine() && !index.uses_variable(loop); }))
    return false;
  if (each.code == Code::test) return true;
  if (!is_byte(each.dtype)) return false;
  if (!is_access(each))
    return each.code == Code::constant || (each.code == Code::apply && each.op == Op::select);
  return buffers[each.buffer].dtype == each.dtype && each.offset.is_affine() &&
         each.offset.coefficient(loop) == 1;
}

// Of an affine index, at the start of a run.
int64_t value_at(const Index& index, const Shape& point) {
  int64_t value = index.constant();
  for (const Index::Term& term : index.terms()) value += term.coefficient * point[term.atom->id];
  return value;
}

// An instruction's value along one run: bytes in memory, or else one number.
struct RunValue {
  const std::byte* start = nullptr;
  int64_t number = 0;
};

// How many runs from `point` on follow one another in memory, with no guard changing.
int64_t runs_alike(const Region& region, const Shape& point) {
  const int axis = region.rank() - 2;
  if (axis < 0) return 1;
  int64_t count = region.extents[axis] - point[axis];
  for (const Instruction& each : region.code) {
    if (is_access(each) && each.offset.coefficient(axis) != region.extents.back()) return 1;
    for (const Index& index : each.guard) {
      const int64_t value = value_at(index, point), slope = index.coefficient(axis);
      if (value < 0 && slope > 0) count = std::min(count, ceil_div(-value, slope));
      if (value >= 0 && slope < 0) count = std::min(count, value / -slope + 1);
    }
  }
  return count;
}

void move_run(const Region& region, const Memory& memory, const Shape& point, int64_t bytes,
              std::vector<RunValue>& runs) {
  for (size_t i = 0; i < region.code.size(); ++i) {
    const Instruction& each = region.code[i];
    const bool holds =
        std::ranges::all_of(each.guard, [&](const Index& index) { return value_at(index, point) >= 0; });
    if (!holds) {
      runs[i] = {};
    } else if (each.code == Code::apply) {
      runs[i] = runs[each.operands[runs[each.operands[0]].number != 0 ? 1 : 2]];
    } else if (!is_access(each)) {
      runs[i] = {.number = each.code == Code::test ? 1 : each.scalar.integer};
    } else if (std::byte* const place = memory.buffers[each.buffer] + value_at(each.offset, point);
               each.code == Code::load) {
      runs[i] = {place};
    } else if (const RunValue& source = runs[each.operands[0]]; source.start != nullptr) {
      std::memcpy(place, source.start, bytes);
    } else {
      std::memset(place, static_cast<int>(source.number), bytes);
    }
  }
}

}  // namespace

std::optional<Kernel> byte_move_kernel(const Region& region, const std::vector<Buffer>& buffers,
                                       int available_threads) {
  constexpr int64_t kShortestRun = 16;
  constexpr double kBytesPerCycle = 4;
  const int loop = region.rank() - 1;
  if (loop < 0 || region.reduced > 0 || region.extents[loop] < kShortestRun ||
      !std::ranges::all_of(region.code,
                           [&](const Instruction& each) { return only_moves_runs(each, loop, buffers); }))
    return std::nullopt;
  const int64_t bytes = element_count(region.extents);
  const int threads = threads_for(static_cast<double>(bytes) / kBytesPerCycle, available_threads);
  const auto launch = [=](const Memory& memory) {
    share_out(threads, bytes / region.extents[loop], [&](int /*thread*/, int64_t begin, int64_t end) {
      Shape point(region.rank(), 0);
      std::vector<RunValue> runs(region.code.size());
      for (int64_t row = begin; row < end;) {
        int64_t rest = row;
        for (int axis = loop - 1; axis >= 0; rest /= region.extents[axis--])
          point[axis] = rest % region.extents[axis];
        const int64_t count = std::min(runs_alike(region, point), end - row);
        move_run(region, memory, point, count * region.extents[loop], runs);
        row += count;
      }
    });
  };
  return Kernel{"copy", launch};
}

}  // namespace outpace::cpu
