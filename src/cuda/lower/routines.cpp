// The host side of kernels/scan.cuh, sort.cuh, scatter.cuh, suppress.cuh and fourier.cuh, whose constants it
// repeats.
#include "cuda/lower/routines.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "cuda/lower/recurrence.h"
#include "cuda/lower/routine_call.h"
#include "ir/custom_call.h"

namespace outpace::cuda {
namespace {

constexpr int kSortThreads = 512, kSettlingThreads = 1024;
constexpr int64_t kLargestTile = 2048, kMergedRuns = 4, kBatch = 256, kLargestPanel = 1024;
constexpr int64_t kThreadsToFillAGpu = 1 << 16;

DType type_of(const TacticWriter& tactic, const View& view) { return tactic.memory(view.buffer).dtype; }

View scratch(TacticWriter& tactic, DType dtype, int64_t elements) {
  return {tactic.scratch(dtype, std::max<int64_t>(elements, 1))};
}

std::string combiner(Op op, DType dtype) {
  return fmt::format("[]({0} a, {0} b) {{ return op_{1}(a, b); }}", value_type(dtype), name_of(op));
}

// Along the middle axis of [lines, length, stride].
void add_scan(TacticWriter& tactic, Op op, const View& x, const View& result, int64_t lines, int64_t length,
              int64_t stride) {
  constexpr int64_t kShortRow = 16, kChunkOfAThread = 32;
  const DType dtype = type_of(tactic, x);
  const int64_t team = stride == 1 && length > kShortRow ? 32 : 1, walkers = lines * stride * team;
  const bool whole = walkers >= kThreadsToFillAGpu || length <= 2 * team * kChunkOfAThread;
  const int64_t chunk = whole ? length : team * kChunkOfAThread, chunks = ceil_div(length, chunk);
  const auto add_pass = [&](bool only_totals, const View& carries, const View& target) {
    const std::string name = team == 1 ? "scan_columns" : "scan_rows";
    RoutineCall call(tactic, name + "_pass");
    call.add(fmt::format("{}<{}>", name, only_totals),
             {call.at(x), call.at(carries), call.at(target),
              RoutineCall::braced("ScanSizes", {call.sizes({lines, length, stride, chunk, chunks})}),
              call.number(dtype, identity_of(op, dtype)), combiner(op, dtype)});
    call.launch("scan.cuh", walkers * chunks);
  };
  if (whole) return add_pass(false, x, result);
  const View totals = scratch(tactic, dtype, lines * chunks * stride);
  const View carries = scratch(tactic, dtype, lines * chunks * stride);
  add_pass(true, x, totals);
  add_scan(tactic, op, totals, carries, lines, chunks, stride);
  add_pass(false, carries, result);
}

void add_scan(TacticWriter& tactic, const Step& step) {
  const auto [op, axis] = std::get<Scan>(step.attributes);
  const Shape& shape = step.results[0].shape;
  const int64_t stride = row_major_strides(shape)[axis];
  add_scan(tactic, op, step.operands[0], step.results[0], element_count(shape) / (shape[axis] * stride),
           shape[axis], stride);
}

struct SortKey {
  DType dtype;             // u32 or u64
  std::string expression;  // of `x`
};

// The first `count` positions of each row of `x`.
void add_sort(TacticWriter& tactic, const View& x, const SortKey& key, int64_t count, const View& result) {
  const int64_t length = x.shape.back(), rows = element_count(x.shape) / length;
  const auto stored = [&](int64_t span) { return rows * ceil_div(length, span) * std::min(count, span); };
  const auto runs = [&](RoutineCall& call, int64_t span) {
    return RoutineCall::braced(
        "Runs", {call.sizes({rows, length, span, ceil_div(length, span), std::min(count, span)})});
  };
  const std::string key_type = value_type(key.dtype);
  const auto entries = [&](RoutineCall& call, const View& view) {
    return fmt::format("reinterpret_cast<Entry<{}>*>({})", key_type, call.at(view));
  };

  int64_t span = std::min<int64_t>(std::bit_ceil<uint64_t>(length), kLargestTile), most = 0;
  for (int64_t longer = span; longer < length; longer *= kMergedRuns) most = std::max(most, stored(longer));
  View from = scratch(tactic, key.dtype, 2 * most), to = scratch(tactic, key.dtype, 2 * most);
  const int64_t tile = std::max<int64_t>(span, int64_t{2} * kSortThreads);
  RoutineCall first(tactic, "sort_pass");
  first.add(fmt::format("sort_tiles<{}>", key_type),
            {first.at(x), span >= length ? first.at(result) : entries(first, from), runs(first, span),
             first.sizes({tile}, DType::i32),
             fmt::format("[]({} x) -> {} {{ return {}; }}", value_type(type_of(tactic, x)), key_type,
                         key.expression)});
  first.launch("sort.cuh", ceil_div(rows * ceil_div(length, span), tile / span) * kSortThreads, kSortThreads);
  for (; span < length; span *= kMergedRuns, std::swap(from, to)) {
    const auto first_step = static_cast<int64_t>(std::bit_floor<uint64_t>(std::min(count, span)));
    RoutineCall call(tactic, "merge_pass");
    call.add("merge_runs",
             {entries(call, from), span * kMergedRuns >= length ? call.at(result) : entries(call, to),
              runs(call, span), runs(call, span * kMergedRuns), call.sizes({first_step}, DType::i32)});
    call.launch("sort.cuh", stored(span));
  }
}

void add_sort(TacticWriter& tactic, const Step& step) {
  const View& x = step.operands[0];
  const SortKey key{size_of(type_of(tactic, x)) == 4 ? DType::u32 : DType::u64,
                    std::get<Sort>(step.attributes).descending ? "~key_of(x)" : "key_of(x)"};
  add_sort(tactic, x, key, step.results[0].shape.back(), step.results[0]);
}

class ScatterWriter {
 public:
  ScatterWriter(TacticWriter& tactic, const Step& step)
      : tactic_(tactic),
        data_(step.operands[0]),
        rows_(step.operands[1]),
        updates_(step.operands[2]),
        result_(step.results[0]),
        count_(rows_.shape[0]),
        width_(data_.shape[1]) {}

  void replace() {
    const View bids = scratch(tactic_, DType::i32, data_.shape[0]);
    RoutineCall opening(tactic_, "scatter_opening"), bidding(tactic_, "scatter_bids"),
        writing(tactic_, "scatter_rows");
    opening.add("bid_for_rows<true>", {targets(opening), opening.at(bids)});
    launch_with_copy(opening, count_);
    bidding.add("bid_for_rows<false>", {targets(bidding), bidding.at(bids)});
    bidding.launch("scatter.cuh", count_);
    writing.add("replace_rows",
                {targets(writing), writing.at(bids), writing.at(updates_), writing.at(result_)});
    writing.launch("scatter.cuh", count_ * width_);
  }

  void combine(Op op) {
    const DType dtype = type_of(tactic_, data_);
    const View order = scratch(tactic_, DType::i64, count_);
    const View batches = scratch(tactic_, dtype, count_ / kBatch * width_);
    const SortKey narrow{DType::u32, "x >> 31 == 0 ? static_cast<u32>(x) : ~0U"};
    add_sort(tactic_, rows_, data_.shape[0] >> 31 == 0 ? narrow : SortKey{DType::u64, "key_of(x)"}, count_,
             order);
    RoutineCall batching(tactic_, "scatter_batches"), writing(tactic_, "scatter_rows");
    batching.add("combine_batches", {targets(batching), batching.at(order), batching.at(updates_),
                                     batching.at(batches), combiner(op, dtype)});
    launch_with_copy(batching, count_ / kBatch * width_);
    writing.add("combine_rows", {targets(writing), writing.at(order), writing.at(updates_),
                                 writing.at(batches), writing.at(result_), combiner(op, dtype)});
    writing.launch("scatter.cuh", count_ * width_);
  }

 private:
  std::string targets(RoutineCall& call) const {
    return RoutineCall::braced("Targets", {call.at(rows_), call.sizes({count_, data_.shape[0], width_})});
  }

  void launch_with_copy(RoutineCall& call, int64_t threads) const {
    const int64_t bytes = element_count(data_.shape) * size_of(type_of(tactic_, data_));
    call.add("copy_bytes", {call.at(data_), call.at(result_), call.sizes({bytes})});
    call.launch("scatter.cuh", std::max(threads, ceil_div(bytes, 16)));
  }

  TacticWriter& tactic_;
  View data_, rows_, updates_, result_;
  int64_t count_, width_;
};

void add_scatter(TacticWriter& tactic, const Step& step) {
  const std::optional<Op> op = std::get<Scatter>(step.attributes).op;
  ScatterWriter writer(tactic, step);
  return op ? writer.combine(*op) : writer.replace();
}

class SuppressionWriter {
 public:
  SuppressionWriter(TacticWriter& tactic, const Step& step)
      : tactic_(tactic),
        step_(step),
        length_(step.operands[1].shape[2]),
        rows_(element_count(step.operands[1].shape) / length_),
        room_((step.results[0].shape[0] - 1) / rows_),
        kept_(scratch(tactic, DType::i64, rows_ * length_)),
        counts_(scratch(tactic, DType::i64, rows_)) {}

  void write() {
    constexpr int64_t kMostToPick = 300;
    std::optional<View> order;
    room_ <= kMostToPick ? pick() : settle(order.emplace(scratch(tactic_, DType::i64, rows_ * length_)));
    RoutineCall packing(tactic_, "suppress_packing");
    packing.add("pack_boxes", {boxes(packing), packing.at(kept_), packing.at(counts_),
                               order ? packing.at(*order) : "nullptr", packing.at(step_.results[0])});
    packing.launch("suppress.cuh", rows_ * kRoutineThreads);
  }

 private:
  std::string boxes(RoutineCall& call) const {
    std::vector<std::string> members;
    for (const View& operand : step_.operands) members.push_back(call.at(operand));
    members.push_back(call.sizes({step_.operands[1].shape[1], length_, room_}));
    return RoutineCall::braced("Boxes", members);
  }

  void pick() {
    RoutineCall picking(tactic_, "suppress_picking");
    picking.add("pick_boxes", {boxes(picking), picking.at(scratch(tactic_, DType::u64, rows_ * length_)),
                               picking.at(kept_), picking.at(counts_)});
    picking.launch("suppress.cuh", rows_ * kSortThreads, kSortThreads);
  }

  void settle(const View& order) {
    add_sort(tactic_, step_.operands[1], {DType::u32, "~key_of(x)"}, length_, order);
    const View corners = scratch(tactic_, DType::f32, 4 * rows_ * length_),
               eligible = scratch(tactic_, DType::boolean, rows_ * length_);
    RoutineCall arranging(tactic_, "suppress_arranging");
    arranging.add("arrange_boxes", {boxes(arranging), arranging.at(order), arranging.at(corners),
                                    arranging.at(eligible), arranging.sizes({rows_ * length_})});
    arranging.launch("suppress.cuh", rows_ * length_);

    const int64_t words = ceil_div(std::min(length_, kLargestPanel), 32), size = 32 * words;
    const int64_t parts = std::clamp<int64_t>(4 * kThreadsToFillAGpu / (rows_ * size), 1, words);
    const View hiders = scratch(tactic_, DType::u32, rows_ * words * size);
    const View hidden = scratch(tactic_, DType::boolean, rows_ * parts * size);
    for (int64_t first = 0; first < length_; first += size) {
      const auto panel = [&](RoutineCall& call) {
        return RoutineCall::braced(
            "Panel",
            {call.at(corners), call.at(eligible), call.at(kept_), call.at(counts_), call.at(hiders),
             call.at(hidden), call.sizes({rows_, length_, first}), call.sizes({words, parts}, DType::i32)});
      };
      RoutineCall comparing(tactic_, "suppress_comparing"), settling(tactic_, "suppress_settling");
      comparing.add("compare_boxes", {panel(comparing), comparing.at(step_.operands[3])});
      comparing.launch("suppress.cuh", rows_ * parts * size);
      settling.add("settle_boxes", {panel(settling)});
      settling.launch("suppress.cuh", rows_ * kSettlingThreads, kSettlingThreads);
    }
  }

  TacticWriter& tactic_;
  const Step& step_;
  int64_t length_, rows_, room_;
  View kept_, counts_;
};

void add_fourier(TacticWriter& tactic, const Step& step) {
  constexpr int kComplexBytes = 16;
  const Shape& shape = step.operands[0].shape;
  RoutineCall call(tactic, "fourier");
  call.add(fmt::format("transform_row<{}, {}>", shape[1], shape[2]),
           {call.at(step.operands[0]), call.at(step.operands[1]), call.at(step.results[0]),
            call.sizes({step.results[0].shape[1]}, DType::i32)});
  call.launch("fourier.cuh", {.blocks = shape[0],
                              .threads = kRoutineThreads,
                              .shared_bytes = static_cast<int>(shape[1]) * kComplexBytes});
}

void add_custom(TacticWriter& tactic, const Step& step) {
  CustomLaunch launch{std::get<Custom>(step.attributes).call};
  require_cuda_launch(*launch.call);
  for (const View& view : step.operands) launch.inputs.push_back(tactic.address_of(view));
  for (const View& view : step.results) launch.results.push_back(tactic.address_of(view));
  tactic.add(std::move(launch));
}

Tactic make_tactic(const Plan& plan, const Step& step, const DeviceSpec& device) {
  TacticWriter tactic(plan, step);
  switch (step.kind) {
    case StepKind::scan: add_scan(tactic, step); break;
    case StepKind::sort: add_sort(tactic, step); break;
    case StepKind::scatter: add_scatter(tactic, step); break;
    case StepKind::suppress: SuppressionWriter(tactic, step).write(); break;
    case StepKind::fourier: add_fourier(tactic, step); break;
    case StepKind::recurrence: add_recurrence(tactic, device); break;
    default: add_custom(tactic, step);
  }
  return tactic.finish();
}

}  // namespace

Candidate propose_routine(const Plan& plan, const Step& step, const DeviceSpec& device) {
  return {fmt::format("routine {}", name_of(step.kind)),
          [&plan, &step, device] { return make_tactic(plan, step, device); }};
}

}  // namespace outpace::cuda
