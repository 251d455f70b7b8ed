#include "plan/fault_record.h"

#include <algorithm>

#include "region/writer.h"

namespace outpace {
namespace {

constexpr int64_t kWordBytes = sizeof(uint64_t);

int flag_count(const RangeChecks& checks) {
  return checks.empty() ? 0 : std::ranges::max(checks, {}, &RangeCheck::flag).flag + 1;
}

Region storing_only_faults(const Region& region, const std::vector<Buffer>& buffers) {
  Region others = region;
  std::vector<Instruction> reports;
  for (Instruction& instruction : others.code) {
    if (instruction.code == Code::store && buffers[instruction.buffer].space == Space::faults)
      reports.push_back(std::exchange(instruction, {.code = Code::constant, .dtype = DType::u64}));
  }
  RegionWriter writer(region.extents, region.reduced);
  const auto result = std::ranges::find(region.code, Code::result, &Instruction::code);
  const DType dtype = result != region.code.end() ? result->dtype : DType::f32;
  const int own = writer.result(dtype);
  const std::vector<int> numbers =
      writer.append(others, own, writer.result(dtype, distance_of_pairs(region)));
  for (const Instruction& original : reports) {
    Instruction store = renumbered(original, numbers);
    const int flag = store.operands[0];
    const int is_fault =
        writer.apply(Op::less, DType::boolean, {writer.constant(DType::u64, Scalar{}), flag});
    require_non_negative(store.guard, writer.clamp(writer.apply(Op::cast, DType::i32, {is_fault}), 2) - 1);
    writer.store(flag, store.buffer, store.offset, store.guard);
  }
  return writer.finish();
}

}  // namespace

void adopt_checks(Plan& plan, RangeChecks checks) {
  if (checks.empty()) return;
  const int64_t first_port = std::ssize(plan.outputs) - ceil_div(flag_count(checks), kChecksInOutput);
  plan.outputs.resize(first_port);
  plan.checks = std::move(checks);
  for (Buffer& buffer : plan.buffers) {
    if (buffer.space != Space::output || buffer.port < first_port) continue;
    buffer.space = Space::faults;
    buffer.offset = (std::exchange(buffer.port, -1) - first_port) * kChecksInOutput * kWordBytes;
  }
  for (Step& step : plan.steps) {
    if (writes_faults(plan, step)) step.region = storing_only_faults(step.region, plan.buffers);
  }
}

bool writes_faults(const Plan& plan, const Step& step) {
  return std::ranges::any_of(step.writes,
                             [&](BufferId id) { return plan.buffers[id].space == Space::faults; });
}

int64_t FaultRecord::bytes_for(const Plan& plan) { return flag_count(plan.checks) * kWordBytes; }

FaultRecord::FaultRecord(const Plan& plan, std::shared_ptr<std::byte> memory, std::function<void()> wait)
    : checks_(plan.checks),
      memory_(std::move(memory)),
      flags_(reinterpret_cast<uint64_t*>(memory_.get()), flag_count(checks_)),
      wait_(std::move(wait)) {
  for (volatile uint64_t& flag : flags_) flag = 0;
}

std::optional<Error> FaultRecord::take() {
  if (wait_) wait_();
  std::optional<Error> first;
  int64_t extent = 0;
  for (const RangeCheck& check : checks_) {
    const uint64_t flag = flags_[check.flag];
    flags_[check.flag] = 0;
    if (flag == 0 || first) continue;
    const auto number = static_cast<int64_t>(flag + static_cast<uint64_t>(check.lowest));
    if (check.problem.empty()) {
      extent = number;
    } else {
      first.emplace(check.kind, fmt::format("{}: {}", check.node, check.problem_with(number, extent)));
    }
  }
  return first;
}

}  // namespace outpace
