#include "cuda/lower/region_kernels.h"

#include <algorithm>

#include "base/error.h"
#include "cuda/lower/buckets.h"
#include "cuda/lower/emitter.h"
#include "cuda/lower/map_walk.h"
#include "region/loops.h"
#include "region/writer.h"

namespace outpace::cuda {
namespace {

constexpr int kMostHeldRegisters = 96, kRegistersOfABatch = 32, kLargestBatch = 8;

int lane_loop(const Region& region) {
  return reduces_columns(region) ? region.parallel_rank() - 1 : region.rank() - 1;
}

// The most lanes for which an access that matters moves whole vectors. A dynamic kernel has the widest
// vectors or none, since each width is another kernel.
int choose_lanes(const Region& region, int most, TacticWriter& tactic) {
  const int loop = lane_loop(region);
  if (loop < 0) return 1;
  KernelWriter unused(tactic, "");
  for (int lanes = most; lanes > 1; lanes /= 2) {
    const Emitter emitter(with_lanes(region, loop, lanes), unused);
    bool fits = false;
    for (const int access : emitter.instructions_of(dominant_access(region))) {
      const int bytes = lanes * size_of(tactic.memory(region.code[access].buffer).dtype);
      fits |= bytes <= 16;
      if (bytes <= 16 && lanes <= region.extents[loop] && emitter.is_vector_access(access)) return lanes;
    }
    if (fits && tactic.is_dynamic()) break;
  }
  return 1;
}

// For each of so many loops, its counter at the position `flat`.
std::vector<std::string> counter_values(const std::vector<Digit>& digits, int loops, const std::string& flat,
                                        KernelWriter& kernel) {
  std::vector<std::string> values(loops);
  int64_t stride = 1;
  for (auto digit = digits.rbegin(); digit != digits.rend(); ++digit) {
    std::string& value = values[digit->loop];
    value += fmt::format("{}Count({})", value.empty() ? "" : " + ", flat);
    if (digit != digits.rbegin()) value += " / " + kernel.divisor(stride);
    if (digit + 1 != digits.rend()) value += " % " + kernel.divisor(digit->base);
    if (digit->step > 1) value += fmt::format(" * {}", digit->step);
    stride *= digit->base;
  }
  return values;
}

// Defines the counters of loops [first, last) from the row-major position `flat`.
std::string counters(const Region& region, int first, int last, const std::string& flat,
                     KernelWriter& kernel) {
  std::vector<Digit> digits;
  for (int loop = first; loop < last; ++loop) digits.push_back({loop, region.extents[loop]});
  const std::vector<std::string> values = counter_values(digits, last, flat, kernel);
  std::string code;
  for (int loop = last - 1; loop >= first; --loop)
    code += fmt::format("const Index i{} = {};\n", loop, values[loop]);
  return code;
}

std::string block_number(KernelWriter& kernel) {
  return fmt::format("Index(in_walking_order(blockIdx.x, gridDim.x, {}))",
                     kernel.size(kernel.tactic().step().backwards));
}

int64_t size_of_loops(const Region& region, int first, int last) {
  return element_count({region.extents.begin() + first, region.extents.begin() + last});
}

void add_map(TacticWriter& tactic, const Region& region, const Schedule& schedule) {
  KernelWriter kernel(tactic, "map");
  Emitter emitter(with_lanes(region, lane_loop(region), choose_lanes(region, schedule.most_lanes, tactic)),
                  kernel);
  const Shape& extents = emitter.region().extents;
  const std::vector<Digit> digits = digits_of(region, extents, schedule);
  int64_t count = 1;
  for (const Digit& digit : digits) count *= digit.base;
  std::string body = fmt::format("release_next_kernel();\nconst Index item = {} * {} + threadIdx.x;\n",
                                 block_number(kernel), schedule.threads);
  body += fmt::format("if (item >= {}) return;\n", kernel.size(count, "Index"));

  std::vector<std::string> values = counter_values(digits, region.rank(), "item", kernel);
  if (schedule.coarsening > 1) values[coarsened_loop(region).value()] += " + turn";
  std::string head = fmt::format("UNROLL for (int turn = 0; turn < {}; ++turn) {{\n", schedule.coarsening);
  for (int loop = 0; loop < region.rank(); ++loop)
    head += fmt::format("const Index i{} = {};\n", loop, values[loop]);
  for (const auto& [loop, base, step] : digits) {
    if (extents[loop] % step != 0) head += fmt::format("if (i{} >= {}) continue;\n", loop, extents[loop]);
  }
  const auto each_turn = [&](const std::string& statements) {
    return statements.empty() ? "" : head + statements + "}\n";
  };
  const auto is_settled = [&](int load) { return emitter.is_settled(load); };
  body += fmt::format("struct {{ {}}} held[{}];\n", emitter.members(always), schedule.coarsening);
  body += each_turn(emitter.fetch(is_settled, "held[turn]")) + "await_previous_kernel();\n";
  body += each_turn(emitter.fetch(std::not_fn(is_settled), "held[turn]"));
  body += each_turn(emitter.compute(emitter.instructions_of(Code::store), always));
  kernel.launch("common.cuh", emitter.index_type(), body,
                {ceil_div(count, schedule.threads), schedule.threads});
}

// A team of threads makes one pass over the reduced loops for all reductions that do not depend on each
// other, and one more if stores vary along them. A short row is read once and held in registers for all
// passes.
class ReductionWriter {
 public:
  ReductionWriter(TacticWriter& tactic, const Region& region, const Schedule& schedule)
      : region_(region),
        schedule_(schedule),
        columns_(reduces_columns(region)),
        lanes_(choose_lanes(region, schedule.most_lanes, tactic)),
        kernel_(tactic, columns_ ? "reduce_columns" : "reduce_rows"),
        emitter_(laned(), kernel_),
        varies_(varies_along(region, region.parallel_rank(), region.rank())),
        defined_(region.code.size()),
        length_(size_of_loops(emitter_.region(), region.parallel_rank(), region.rank())),
        is_length_open_(tactic.is_dynamic() && !tactic.fixes_weights()),
        turns_(most_turns()),
        holds_(turns_ * emitter_.registers([&](int load) -> bool { return varies_[load]; }) <=
                   kMostHeldRegisters &&
               turns_ <= 16) {}

  void write() {
    const int teams = schedule_.threads / schedule_.team;
    const int64_t count = size_of_loops(emitter_.region(), 0, region_.parallel_rank());
    body_ = fmt::format("{}release_next_kernel();\nconst int member = threadIdx.x {} {};\n",
                        schedule_.releases_late ? "await_previous_kernel();\n" : "", columns_ ? '/' : '%',
                        columns_ ? teams : schedule_.team);
    body_ += fmt::format("const Index item = {} * {} + threadIdx.x {} {};\n", block_number(kernel_), teams,
                         columns_ ? '%' : '/', columns_ ? teams : schedule_.team);
    const std::string items = kernel_.size(count, "Index");
    body_ += counters(emitter_.region(), 0, region_.parallel_rank(),
                      fmt::format("op_min<Index>(item, {} - 1)", items), kernel_);
    write_loop_heads();
    fetch();
    const std::vector<int> depths = reduction_depths(region_);
    for (int depth = 1; depth <= std::ranges::max(depths); ++depth) {
      std::vector<int> reductions = emitter_.instructions_of(Code::reduce);
      std::erase_if(reductions, [&](int id) { return depths[id] != depth; });
      reduce(reductions);
    }
    std::vector<int> along, once;
    for (const int store : emitter_.instructions_of(Code::store))
      (varies_[store] ? along : once).push_back(store);
    body_ += fmt::format("if (item >= {}) return;\n", items);
    if (!along.empty()) pass(along, "");
    body_ += "if (member == 0) {\n" + emitter_.compute(once, [&](int i) { return !defined_[i]; }) + "}\n";
    kernel_.launch("reduce.cuh", emitter_.index_type(), body_, {ceil_div(count, teams), schedule_.threads});
  }

 private:
  Region laned() const {
    Region result = with_lanes(region_, lane_loop(region_), lanes_);
    result.reduced = columns_ ? 0 : region_.reduced + 1;
    return result;
  }

  // A dynamic kernel that holds its row has registers for the longest row of its bucket.
  int64_t most_turns() const {
    const int64_t longest = coarse_bucket(region_.reduced_size()).most / (columns_ ? 1 : lanes_);
    return ceil_div(is_length_open_ ? std::max(length_, longest) : length_, schedule_.team);
  }

  // A row that is not held is read in batches of turns, whose loads are all under way together.
  void write_loop_heads() {
    const int registers = emitter_.registers([&](int load) -> bool { return varies_[load]; });
    batch_ = holds_ ? static_cast<int>(turns_)
                    : std::clamp(kRegistersOfABatch / std::max(registers, 1), 1, kLargestBatch);
    const int64_t stride = int64_t{batch_} * schedule_.team;
    const std::string length = is_length_open_ ? kernel_.size(length_, "Index") : std::to_string(length_);
    if (!holds_)
      batch_head_ = fmt::format("_Pragma(\"unroll 1\") for (Index first = 0; first < {}; first += {}) {{\n",
                                length, stride);
    loop_head_ = fmt::format(
        "UNROLL for (Index turn = 0; turn < {}; ++turn) {{\nconst Index at = {}turn * {} + member;\nif ({}) "
        "{{\n",
        batch_, holds_ ? "" : "first + ", schedule_.team,
        length_ % stride == 0 && !is_length_open_ ? "true" : "at < " + length);
    loop_head_ += counters(emitter_.region(), region_.parallel_rank(), region_.rank(), "at", kernel_);
  }

  std::string loop(const std::string& statements) const { return loop_head_ + statements + "}\n}\n"; }

  void fetch() {
    body_ += "struct { " + emitter_.members([&](int load) { return !varies_[load]; }) + "} fixed;\n";
    const auto varies = [&](int load) -> bool { return varies_[load]; };
    const std::string held = fmt::format("struct {{ {}}} held[{}];\n", emitter_.members(varies), batch_);
    if (holds_) body_ += held;
    for (const bool settled : {true, false}) {
      const auto is_due = [&](int load) { return emitter_.is_settled(load) == settled; };
      body_ += emitter_.fetch([&](int load) { return is_due(load) && !varies_[load]; }, "fixed");
      if (holds_)
        body_ += loop(emitter_.fetch([&](int load) { return is_due(load) && varies_[load]; }, "held[turn]"));
      if (settled) body_ += "await_previous_kernel();\n";
    }
    if (!holds_) batch_head_ += held + loop(emitter_.fetch(varies, "held[turn]"));
  }

  // What does not vary along the reduced loops is computed once, ahead of the loop.
  void pass(const std::vector<int>& targets, const std::string& last_statement) {
    body_ += emitter_.compute(targets, [&](int i) {
      if (varies_[i] || defined_[i]) return false;
      defined_[i] = true;
      return true;
    });
    body_ += batch_head_ +
             loop(emitter_.compute(targets, [&](int i) -> bool { return varies_[i]; }) + last_statement);
    if (!holds_) body_ += "}\n";
  }

  void reduce(const std::vector<int>& reductions) {
    const int64_t last_extent = region_.extents.back();
    const std::string inside = columns_ || last_extent % lanes_ == 0
                                   ? "true"
                                   : fmt::format("i{} * {} + l < {}", region_.rank() - 1, lanes_,
                                                 kernel_.size(last_extent, "Index"));
    std::vector<int> terms;
    std::string accumulation;
    for (const int id : reductions) {
      const Instruction& reduction = region_.code[id];
      body_ += fmt::format("{0} lanes{1}[{2}]; {3} lanes{1}[l] = {4};\n", value_type(reduction.dtype), id,
                           lanes_, emitter_.for_lanes(),
                           literal(reduction.dtype, identity_of(reduction.op, reduction.dtype)));
      terms.push_back(reduction.operands[0]);
      accumulation +=
          fmt::format("{0} {{ if ({1}) lanes{2}[l] = op_{3}(lanes{2}[l], {4}); }}\n", emitter_.for_lanes(),
                      inside, id, name_of(reduction.op), emitter_.value(terms.back()));
    }
    pass(terms, accumulation);
    for (const int id : reductions) combine_lanes_and_team(id);
  }

  void combine_lanes_and_team(int id) {
    const Instruction& reduction = region_.code[id];
    const std::string type = value_type(reduction.dtype),
                      combine = fmt::format("op_{}", name_of(reduction.op));
    const bool has_lanes = emitter_.has_lanes(id);
    if (has_lanes) {
      body_ += fmt::format("auto& total{0} = lanes{0};\n", id);
    } else {
      body_ += fmt::format("{0} total{1}[1] = {{lanes{1}[0]}};\n", type, id);
      if (!columns_)
        body_ += fmt::format("{0} {{ if (l > 0) total{1}[0] = {2}(total{1}[0], lanes{1}[l]); }}\n",
                             emitter_.for_lanes(), id, combine);
    }
    body_ += fmt::format(
        "reduce_across_team<{0}, {1}, {2}>(total{3}, []({4} a, {4} b) {{ return {5}(a, b); }});\n",
        schedule_.threads, schedule_.team, columns_ ? schedule_.threads / schedule_.team : 1, id, type,
        combine);
    body_ += fmt::format("const auto& v{0} = total{0}{1};\n", id, has_lanes ? "" : "[0]");
  }

  const Region& region_;
  Schedule schedule_;
  bool columns_;
  int lanes_;
  KernelWriter kernel_;
  Emitter emitter_;
  std::vector<bool> varies_, defined_;
  int64_t length_;
  bool is_length_open_;
  int64_t turns_;
  bool holds_;
  int batch_ = 1;
  std::string batch_head_, loop_head_, body_;
};

// Divides the first reduced loop into parts, which become the outermost parallel loop.
void add_in_parts(TacticWriter& tactic, const Region& region, Schedule schedule, const DeviceSpec& device) {
  const int loop = region.parallel_rank();
  const int64_t length =
      round_up(ceil_div(region.extents[loop], schedule.parts), loop + 1 == region.rank() ? 8 : 1);
  const int64_t parts = ceil_div(region.extents[loop], length), results = region.parallel_size();
  const Shape strides = row_major_strides({region.extents.begin(), region.extents.begin() + loop});

  Shape extents = region.extents;
  extents[loop] = length;
  extents.insert(extents.begin(), parts);
  std::vector<Index> coordinates = loop_variables(extents);
  const Index part = coordinates[0];
  coordinates.erase(coordinates.begin());
  coordinates[loop] = coordinates[loop] + part * length;
  Guard inside;
  require_within(inside, coordinates[loop], region.extents[loop]);
  Region terms = reindexed(region, extents, region.reduced, coordinates);
  for (Instruction& instruction : terms.code) {
    if (instruction.code == Code::store) instruction = {Code::constant, instruction.dtype};
    if (instruction.code == Code::load)
      instruction.guard.insert(instruction.guard.end(), inside.begin(), inside.end());
  }
  RegionWriter first(extents, region.reduced);
  const std::vector<int> in_first = first.append(terms, -1);

  // The second kernel is the Region again, with the parts as the terms of each reduction.
  Region second{{region.extents.begin(), region.extents.begin() + loop}, 1};
  second.extents.push_back(parts);
  const std::vector<Index> loops = loop_variables(second.extents);
  std::vector<int> in_second;
  for (const Instruction& each : region.code) {
    if (each.code == Code::reduce) {
      const BufferId partials = tactic.scratch(computed_as(each.dtype), parts * results);
      const int term = first.choose(inside, in_first[each.operands[0]],
                                    first.constant(each.dtype, identity_of(each.op, each.dtype)));
      first.store(first.reduce(each.op, term), partials, part * results + dot(coordinates, strides), {});
      second.code.push_back({.code = Code::load,
                             .dtype = each.dtype,
                             .buffer = partials,
                             .offset = loops.back() * results + dot(loops, strides)});
      if (parts > 1)
        second.code.push_back(
            {Code::reduce, each.dtype, each.op, {static_cast<int>(second.code.size()) - 1}});
    } else {
      second.code.push_back(renumbered(each, in_second));
    }
    in_second.push_back(static_cast<int>(second.code.size()) - 1);
  }
  schedule.parts = 1;
  add_region(tactic, first.finish(), schedule, device);
  const Region combined = with_simplified_loops(without_dead_code(second));
  Schedule last = schedules_for(combined, device, tactic.is_dynamic()).front();
  last.parts = 1;
  add_region(tactic, combined, last, device);
}

}  // namespace

void add_region(TacticWriter& tactic, const Region& region, const Schedule& schedule,
                const DeviceSpec& device) {
  if (region.reduced == 0) return add_map(tactic, region, schedule);
  if (schedule.parts > 1) return add_in_parts(tactic, region, schedule, device);
  ReductionWriter(tactic, region, schedule).write();
}

void add_region(TacticWriter& tactic, const Region& region, const DeviceSpec& device) {
  const Region simplified = with_simplified_loops(region);
  add_region(tactic, simplified, schedules_for(simplified, device, tactic.is_dynamic()).front(), device);
}

}  // namespace outpace::cuda
