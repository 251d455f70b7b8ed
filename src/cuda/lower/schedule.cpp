#include "cuda/lower/schedule.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "cuda/lower/buckets.h"
#include "cuda/lower/map_walk.h"

namespace outpace::cuda {
namespace {

constexpr int kColumnsPerBlock = 8;  // vectors: 128 bytes of each row
// Up to here, a map takes the time of a launch even without vectors, and then divisibility does not matter.
constexpr int64_t kSmallMap = 65536;

int power_of_two_from(int64_t value, int least, int most) {
  return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::clamp<int64_t>(value, least, most))));
}

// A reduction, as far as its schedule depends on it.
struct Reduction {
  bool columns;
  int64_t results, terms;
  bool vectors = true;
};

Reduction reduction_of(const Region& region, bool dynamic) {
  const bool columns = reduces_columns(region);
  if (!dynamic) return {columns, region.parallel_size(), region.reduced_size()};
  const int64_t terms = coarse_bucket(region.reduced_size()).most;
  return {columns, coarse_bucket(region.parallel_size()).most, terms,
          columns || (terms > 16 && region.extents.back() % 8 == 0)};
}

// Gives each thread about `turns` vectors of each reduction, or twice as many single elements.
Schedule reduction_schedule(const Reduction& reduction, const DeviceSpec& device, int64_t turns,
                            bool in_parts) {
  const auto [columns, results, terms, vectors] = reduction;
  const int64_t length = columns ? terms : ceil_div(terms, vectors ? 8 : 2);
  const int64_t items = columns ? ceil_div(results, 8) : results;
  const int across =
      columns ? power_of_two_from(items, 1, length > 64 && items < 1024 && !in_parts ? 2 : kColumnsPerBlock)
              : 1;
  Schedule schedule{.most_lanes = vectors ? 8 : 1};
  schedule.team = power_of_two_from(ceil_div(length, turns), 1, (in_parts ? 256 : 512) / across);
  schedule.threads = std::max(schedule.team * across, 128);
  if (columns) schedule.threads = std::min(schedule.threads, schedule.team * 32);
  if (in_parts) {
    const int64_t blocks = ceil_div(items * schedule.team, schedule.threads);
    schedule.parts =
        static_cast<int>(std::clamp<int64_t>(int64_t{device.multiprocessors} * 32 / turns / blocks, 1,
                                             ceil_div(length, schedule.team * int64_t{4})));
  }
  return schedule;
}

// A norm passes over its row several times, which is slow unless the row stays in registers. Four turns of
// more than three loads do not fit there.
bool needs_fewer_turns(const Region& region) {
  const std::vector<bool> varies = varies_along(region, region.parallel_rank(), region.rank());
  int loads = 0;
  for (size_t i = 0; i < region.code.size(); ++i)
    loads += region.code[i].code == Code::load && varies[i] ? 1 : 0;
  return loads > 3 && !is_divisible(region);
}

std::vector<Schedule> map_schedules(const Region& map, bool is_large, bool dynamic) {
  const bool is_small = map.parallel_size() <= kSmallMap;
  if (dynamic) return is_small ? std::vector{Schedule{.most_lanes = 1}, Schedule{}} : std::vector{Schedule{}};
  std::vector<Schedule> schedules = {{.threads = is_large ? 256 : 128}};
  if (is_small) return schedules;
  if (transposed_loop(map)) schedules.push_back({.takes_patches = true});
  if (coarsened_loop(map)) schedules.insert(schedules.end(), {{.coarsening = 2}, {.coarsening = 4}});
  return schedules;
}

}  // namespace

std::string Schedule::name() const {
  return fmt::format("team {} of {} threads, {} parts, {} lanes{}{}", team, threads, parts, most_lanes,
                     coarsening > 1 ? fmt::format(", coarsened by {}", coarsening) : "",
                     takes_patches ? ", patches" : "");
}

std::vector<Schedule> schedules_for(const Region& region, const DeviceSpec& device, bool dynamic) {
  const int64_t plenty = int64_t{device.multiprocessors} * 8192;
  if (region.reduced == 0) return map_schedules(region, region.parallel_size() > plenty, dynamic);
  const Reduction reduction = reduction_of(region, dynamic);
  std::vector<Schedule> schedules;
  const auto offer = [&](int turns, bool in_parts) {
    const Schedule schedule = reduction_schedule(reduction, device, turns, in_parts);
    if (std::ranges::find(schedules, schedule) == schedules.end()) schedules.push_back(schedule);
  };
  if (reduction.terms >= (reduction.columns ? 2048 : 65536) && is_divisible(region)) {
    for (const int turns : {8, 4, 16}) offer(turns, true);
  }
  if (needs_fewer_turns(region)) offer(2, false);
  for (const int turns : {4, 2, reduction.results * reduction.terms > plenty ? 8 : 1}) offer(turns, false);
  return schedules;
}

bool reduces_columns(const Region& region) {
  if (region.reduced == 0 || region.parallel_rank() == 0) return false;
  const Shape strides = dominant_strides(region);
  const int64_t across = strides[region.parallel_rank() - 1];
  return across != 0 && (strides.back() == 0 || across < strides.back());
}

bool is_divisible(const Region& region) {
  const std::vector<bool> varies = varies_along(region, region.parallel_rank(), region.rank());
  for (size_t i = 0; i < region.code.size(); ++i) {
    if (region.code[i].code == Code::store && varies[i]) return false;
  }
  return !region.code.empty() && std::ranges::max(reduction_depths(region)) == 1;
}

}  // namespace outpace::cuda
