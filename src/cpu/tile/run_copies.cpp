#include "cpu/tile/run_copies.h"

#include <algorithm>
#include <cstring>

#include "cpu/threads.h"

namespace outpace::cpu {
namespace {

// A live size, or the start of what is appended.
bool loads_size(const Instruction& each, const std::vector<Buffer>& buffers) {
  return each.code == Code::load && buffers[each.buffer].dtype == DType::i32 && each.offset.is_constant() &&
         each.guard.empty();
}

bool has_no_division(const Index& index) { return index.division_count() == 0; }

// Whether the instruction treats all of the innermost loop alike.
bool only_moves_runs(const Instruction& each, int loop, DType dtype, const std::vector<Buffer>& buffers) {
  if (!std::ranges::all_of(each.guard, [&](const Index& index) {
        return has_no_division(index) && !index.uses_variable(loop);
      }))
    return false;
  if (each.code == Code::test || each.code == Code::clamp) return true;
  if (is_access(each))
    return buffers[each.buffer].dtype == dtype && (each.dtype == dtype || each.dtype == computed_as(dtype)) &&
           has_no_division(each.offset) && each.offset.coefficient(loop) == 1;
  return (each.code == Code::constant || applies(each, Op::select)) &&
         (each.dtype == dtype || each.dtype == computed_as(dtype));
}

// Sizes serve only as coordinates, and nothing else does.
bool only_copies(const Region& region, DType dtype, const std::vector<Buffer>& buffers) {
  return std::ranges::all_of(region.code, [&](const Instruction& each) {
    const auto is_misused = [&](int operand) {
      return region.code[operand].code == Code::clamp ||
             loads_size(region.code[operand], buffers) != (each.code == Code::clamp);
    };
    return loads_size(each, buffers) || (only_moves_runs(each, region.rank() - 1, dtype, buffers) &&
                                         std::ranges::none_of(each.operands, is_misused));
  });
}

bool are_runs_adjacent(const Region& region) {
  return std::ranges::all_of(region.code, [&](const Instruction& each) {
    return !is_access(each) || each.offset.is_constant() ||
           each.offset.coefficient(region.rank() - 2) == region.extents.back();
  });
}

class RunCopier {
 public:
  RunCopier(Region region, DType dtype)
      : region_(std::move(region)),
        axis_(region_.rank() - 2),
        joins_(axis_ >= 0 && are_runs_adjacent(region_)),
        size_(size_of(dtype)) {
    std::erase_if(region_.limits, [&](const Limit& limit) {
      return !limit.coordinate.is_affine() || limit.coordinate.uses_variable(axis_ + 1);
    });
    for (const Instruction& each : region_.code) {
      Tensor& element = elements_.emplace_back(Tensor::zeros(dtype, {}));
      if (each.code == Code::constant) element.set(0, each.scalar);
    }
  }

  double needed_share(const Shape& bounds) const {
    double share = 1;
    for (const Limit& limit : region_.limits) {
      const double below =
          static_cast<double>(bounds[limit.bound]) / static_cast<double>(limit.coordinate.max() + 1);
      share *= limit.keeps_below ? below : 1 - below;
    }
    return share;
  }

  void copy(const Memory& memory, int64_t first_run, int64_t last_run) const {
    Place place{Shape(region_.rank(), 0), std::vector<RunValue>(region_.code.size())};
    for (int64_t run = first_run; run < last_run; run += place.count) {
      int64_t rest = run;
      for (int axis = axis_; axis >= 0; rest /= region_.extents[axis--])
        place.point[axis] = rest % region_.extents[axis];
      place.count = joins_ ? std::min(region_.extents[axis_] - place.point[axis_], last_run - run) : 1;
      if (is_needed(memory.bounds, place)) copy_runs(memory, place);
    }
  }

 private:
  // An instruction's value along runs: elements in memory, one element that repeats, or a number.
  struct RunValue {
    const std::byte* start = nullptr;
    bool repeats = false;
    int64_t number = 0;
  };

  // `count` runs from `point` on, which follow one another in memory.
  struct Place {
    Shape point;
    std::vector<RunValue> values;
    int64_t count = 0;

    int64_t value_of(const Index& index) const {
      int64_t value = index.constant();
      for (const auto& [atom, coefficient] : index.terms())
        value +=
            coefficient * (atom->kind == Atom::Kind::variable ? point[atom->id] : values[atom->id].number);
      return value;
    }

    // Also keeps only the runs for which the answer is the same.
    bool is_non_negative(int64_t value, int64_t slope) {
      if (value < 0 && slope > 0) count = std::min(count, ceil_div(-value, slope));
      if (value >= 0 && slope < 0) count = std::min(count, value / -slope + 1);
      return value >= 0;
    }
  };

  bool is_needed(const Shape& bounds, Place& place) const {
    return std::ranges::all_of(region_.limits, [&](const Limit& limit) {
      return place.is_non_negative(place.value_of(limit.coordinate) - bounds[limit.bound],
                                   limit.coordinate.coefficient(axis_)) != limit.keeps_below;
    });
  }

  RunValue value_of(size_t instruction, const Memory& memory, Place& place) const {
    const Instruction& each = region_.code[instruction];
    const auto operand = [&](int which) { return place.values[each.operands[which]]; };
    const bool holds = std::ranges::all_of(each.guard, [&](const Index& index) {
      return place.is_non_negative(place.value_of(index), index.coefficient(axis_));
    });
    if (!holds || each.code == Code::constant) return {elements_[instruction].bytes(), true};
    if (each.code == Code::test) return {.number = 1};
    if (each.code == Code::apply) return operand(operand(0).number != 0 ? 1 : 2);
    if (each.code == Code::clamp) {
      const int64_t number = operand(0).number;
      return {.number = std::clamp<int64_t>(number < 0 ? number + each.extent : number, 0, each.extent - 1)};
    }
    std::byte* const buffer = memory.buffers[each.buffer];
    if (each.offset.is_constant())
      return {.number = reinterpret_cast<const int32_t*>(buffer)[each.offset.constant()]};
    return {buffer + place.value_of(each.offset) * size_};
  }

  void copy_runs(const Memory& memory, Place& place) const {
    for (size_t i = 0; i < region_.code.size(); ++i) place.values[i] = value_of(i, memory, place);
    const int64_t bytes = place.count * region_.extents.back() * size_;
    for (size_t i = 0; i < region_.code.size(); ++i) {
      const Instruction& store = region_.code[i];
      if (store.code != Code::store || place.values[i].repeats) continue;
      std::byte* const to = memory.buffers[store.buffer] + place.value_of(store.offset) * size_;
      const RunValue& from = place.values[store.operands[0]];
      std::memcpy(to, from.start, from.repeats ? size_ : bytes);
      for (int64_t done = size_; from.repeats && done < bytes; done *= 2)
        std::memcpy(to + done, to, std::min(done, bytes - done));
    }
  }

  Region region_;
  int axis_;  // the loop over neighbouring runs
  bool joins_;
  int64_t size_;
  std::vector<Tensor> elements_;  // of each constant, and zero for the other instructions
};

}  // namespace

std::optional<Kernel> run_copy_kernel(const Region& region, const std::vector<Buffer>& buffers,
                                      int available_threads) {
  constexpr int64_t kShortestRun = 16, kShortestWideRun = 128, kBytesOfATask = 1 << 16;
  constexpr double kBytesPerCycle = 8;
  const int loop = region.rank() - 1;
  if (loop < 0 || region.reduced > 0 || region.code.empty() || region.code.back().code != Code::store)
    return std::nullopt;
  const DType dtype = buffers[region.code.back().buffer].dtype;
  const int64_t run = region.extents[loop];
  const int64_t joined = loop > 0 && are_runs_adjacent(region) ? run * region.extents[loop - 1] : run;
  if (joined < (is_byte(dtype) ? kShortestRun : kShortestWideRun) || dtype == DType::boolean ||
      !only_copies(region, dtype, buffers))
    return std::nullopt;
  const auto copier = std::make_shared<const RunCopier>(region, dtype);
  const int64_t runs = element_count(region.extents) / run, bytes = runs * run * size_of(dtype);
  // One thread copies a lone run of any length, which tiles would share out.
  if (bytes / runs > kBytesOfATask) return std::nullopt;
  const auto launch = [=](const Memory& memory) {
    const double needed = static_cast<double>(bytes) * copier->needed_share(memory.bounds);
    const int threads = threads_for(needed / kBytesPerCycle, available_threads);
    const int64_t tasks =
        threads == 1 ? 1 : std::min(runs, round_up(ceil_div(bytes, kBytesOfATask), threads));
    share_tasks(threads, tasks, [&](int /*thread*/, int64_t task) {
      copier->copy(memory, runs * task / tasks, runs * (task + 1) / tasks);
    });
  };
  return Kernel{"copy", launch};
}

}  // namespace outpace::cpu
