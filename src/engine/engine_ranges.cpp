#include "engine/engine.h"

#include <set>

#include "base/parallel.h"
#include "base/printable.h"
#include "engine/shape_ranges.h"

namespace outpace {

void Engine::classify_ranges() {
  constexpr size_t kMostFineBuckets = 512;
  for (const ShapeRange& range : options_.ranges) {
    const size_t count =
        buckets_in(range, bucketing_, signature_, device_.kind, Declared::in_range, kMostFineBuckets + 1)
            .size();
    range_kinds_.push_back(count > kMostFineBuckets ? Declared::in_wide_range : Declared::in_range);
  }
}

Declared Engine::how_declared(const InputShapes& shapes) const {
  for (size_t index = 0; index < range_kinds_.size(); ++index) {
    if (options_.ranges[index].holds(shapes)) return range_kinds_[index];
  }
  return Declared::not_at_all;
}

// A size that depends on data has no range, so it is taken to be at most a multiple of the inputs' extents.
std::vector<std::shared_ptr<const Program>> Engine::build_bucket(const onnx::Padding& padding) const {
  constexpr int64_t kGrowth = 16, kLeastReach = 256, kMostReach = 4096;
  int64_t reach = kLeastReach;
  const InputShapes capacities = bucketing_.capacities_of(padding);
  for (const onnx::ValueInfo& input : signature_.inputs()) {
    const Shape& shape = capacities.at(input.name);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!input.dims || !(*input.dims)[axis].is_fixed())
        reach = std::clamp(shape[axis] * kGrowth, reach, kMostReach);
    }
  }
  std::vector<std::shared_ptr<const Program>> programs;
  std::mutex mutex;
  bool reads_sizes = false;
  const auto explore = [&](int64_t size) {
    explore_padded(source_, capacities, padding, size, import_mode(),
                   [&](const Path& path, onnx::ImportedSegment& imported) {
                     const bool reads = std::ranges::count(imported.wiring.readings, onnx::Reading::Use::size,
                                                           &onnx::Reading::use) > 0;
                     const Segment segment = add_segment(path, std::move(imported), /*is_declared=*/true);
                     const std::lock_guard lock(mutex);
                     reads_sizes = reads_sizes || reads;
                     if (segment.program) programs.push_back(segment.program);
                   });
  };
  const auto after = [&](int64_t size) { return padding.ladder.bucket_of(size).highest + 1; };
  explore(2);
  std::vector<int64_t> sizes;
  for (int64_t size = after(2); reads_sizes && size <= reach; size = after(size)) sizes.push_back(size);
  parallel_for(std::ssize(sizes), [&](int64_t index) { explore(sizes[index]); });
  return programs;
}

std::vector<std::string> Engine::build_ranges(const Progress& progress) const {
  constexpr size_t kMostBuckets = 1024;
  std::vector<std::string> notes;
  std::vector<onnx::Padding> buckets;
  // A declared shape has a plan of its own, which ends at the first size that depends on data.
  for (const auto& [shapes, declared] : declared_) {
    if (declared.is_padded && !declared.syncs.empty() && how_declared(shapes) != Declared::not_at_all)
      buckets.push_back(bucketing_.unpadded_call(shapes, device_.kind).padding);
  }
  for (size_t index = 0; pads_ && index < range_kinds_.size(); ++index) {
    std::ranges::move(buckets_in(options_.ranges[index], bucketing_, signature_, device_.kind,
                                 range_kinds_[index], kMostBuckets + 1),
                      std::back_inserter(buckets));
  }
  if (buckets.size() > kMostBuckets) {
    buckets.resize(kMostBuckets);
    notes.push_back(fmt::format("the ranges need more than {} plans, so the others are made on first use.",
                                kMostBuckets));
  }
  if (buckets.empty()) return notes;
  std::mutex mutex;
  std::set<std::shared_ptr<const Program>> programs;
  std::string obstacle;
  int done = 0;
  const auto build_one = [&](int64_t index) {
    onnx::Padding& padding = buckets[index];
    padding.poisons = options_.poisons_padding;
    std::vector<std::shared_ptr<const Program>> built;
    std::string reason;
    try {
      built = build_bucket(padding);
    } catch (const onnx::NotPaddable& found) {
      reason = found.reason;
    } catch (const Error& error) {
      // Not every combination of extents need fit the model.
      if (error.kind() == ErrorKind::device || error.kind() == ErrorKind::internal) throw;
    }
    const std::lock_guard lock(mutex);
    programs.insert(built.begin(), built.end());
    if (!reason.empty()) obstacle = reason;
    if (progress) progress("planning the ranges", ++done, static_cast<int>(buckets.size()));
  };
  // The largest goes first, so that the others find the weights prepared.
  build_one(std::ssize(buckets) - 1);
  parallel_for(std::ssize(buckets) - 1, build_one);
  range_programs_.assign(programs.begin(), programs.end());
  if (!obstacle.empty())
    notes.push_back(
        fmt::format("sizes in the range are planned one by one on first use, because of {}", obstacle));
  return notes;
}

}  // namespace outpace
