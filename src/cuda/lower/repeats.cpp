#include "cuda/lower/repeats.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/fingerprint.h"
#include "cuda/lower/addresses.h"
#include "cuda/lower/tactic_writer.h"
#include "ir/custom_call.h"
#include "plan/accesses.h"
#include "plan/storage_type.h"

namespace outpace::cuda {
namespace {

// In order of use, with repetitions.
std::vector<BufferId> buffers_of(const Step& step) {
  std::vector<BufferId> buffers;
  buffers.reserve(step.operands.size());
  for (const View& operand : step.operands) buffers.push_back(operand.buffer);
  for (const Region* region : regions_of(step)) {
    for (const Instruction& instruction : region->code) {
      if (instruction.buffer >= 0) buffers.push_back(instruction.buffer);
    }
  }
  return buffers;
}

}  // namespace

std::string tuning_key(const Plan& plan, const Step& step) {
  FingerprintWriter writer;
  writer.write(step.kind, plan.precision);
  if (step.is_routine()) return writer.finish().text();  // it has one candidate, whatever its operands
  writer.write(step.attributes, step.keeps_float32, step.multiplies_float8, step.region.extents,
               step.region.reduced);
  for (const View& operand : step.operands)
    writer.write(operand.offset, operand.shape, operand.strides, appended_rows(plan, operand));
  for (const Region* region : regions_of(step)) {
    for (const Instruction& each : region->code)
      writer.write(each.code, each.dtype, each.op, each.operands, each.extent, each.offset, each.guard);
  }
  // Of a buffer, only its type counts, whether it is constant or settled, and which uses share it.
  const std::vector<BufferId> buffers = buffers_of(step);
  for (const BufferId id : buffers) {
    writer.write(plan.buffers[id].dtype, plan.buffers[id].space == Space::constant,
                 is_settled(plan.buffers[id]), std::ranges::find(buffers, id) - buffers.begin());
  }
  return writer.finish().text();
}

std::vector<int> first_alike(const Plan& plan) {
  std::vector<int> firsts;
  std::map<std::tuple<std::string, std::string, bool, bool>, int> distinct;
  for (const Step& step : plan.steps) {
    const auto index = static_cast<int>(firsts.size());
    FingerprintWriter numbers;
    for (const Region* region : regions_of(step)) {
      for (const Instruction& each : region->code) numbers.write(each.scalar);
    }
    const std::tuple key(tuning_key(plan, step), numbers.finish().text(), step.backwards,
                         keeps_float32(plan.origins, step.origins));
    firsts.push_back(step.is_routine() ? index : distinct.try_emplace(key, index).first->second);
  }
  return firsts;
}

Tactic rebound(Tactic tactic, const Step& from, const Step& to) {
  const std::vector<BufferId> before = buffers_of(from), after = buffers_of(to);
  const auto counterpart = [&](BufferId buffer) {
    return after.at(std::ranges::find(before, buffer) - before.begin());
  };
  for_each_address(tactic, [&](Address& address) {
    if (address.base == Address::Base::buffer) address.index = counterpart(address.index);
  });
  for (PackedConstant& packed : tactic.packed) {
    packed.source = counterpart(packed.source);
    packed.make = std::bind_front(packed.make_from, packed.source);
  }
  return tactic;
}

}  // namespace outpace::cuda
