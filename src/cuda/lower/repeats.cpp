#include "cuda/lower/repeats.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/fingerprint.h"
#include "cuda/lower/tactic_writer.h"
#include "ir/custom_call.h"
#include "plan/storage_type.h"

namespace outpace::cuda {
namespace {

// In order of use, with repetitions.
std::vector<BufferId> buffers_of(const Step& step) {
  std::vector<BufferId> buffers;
  buffers.reserve(step.operands.size());
  for (const View& operand : step.operands) buffers.push_back(operand.buffer);
  for (const Region* region : {&step.prologue, &step.region}) {
    for (const Instruction& instruction : region->code) {
      if (instruction.buffer >= 0) buffers.push_back(instruction.buffer);
    }
  }
  return buffers;
}

class Rebinder {
 public:
  Rebinder(const Step& from, const Step& to) : from_(buffers_of(from)), to_(buffers_of(to)) {}

  void operator()(PackedConstant& packed) const {
    packed.source = counterpart(packed.source);
    packed.make = std::bind_front(packed.make_from, packed.source);
  }
  void operator()(Address& address) const {
    if (address.base == Address::Base::buffer) address.index = counterpart(address.index);
  }
  void operator()(TensorMap& map) const { (*this)(map.address); }
  void operator()(Number& /*number*/) const {}
  void operator()(KernelLaunch& launch) const {
    for (Argument& argument : launch.arguments) std::visit(*this, argument);
  }
  void operator()(CudnnConv& call) const { rebind_call(call, call.input, call.weights); }
  void operator()(CublasMatmul& call) const { rebind_call(call, call.left, call.right); }
  template <typename OfRoutine>
  void operator()(OfRoutine& /*launch*/) const {
    ensure(false, "no step is like a routine");
  }

 private:
  BufferId counterpart(BufferId buffer) const {
    return to_.at(std::ranges::find(from_, buffer) - from_.begin());
  }

  template <typename Call>
  void rebind_call(Call& call, Strided& first, Strided& second) const {
    for (Strided* tensor : {&first, &second, &call.output}) (*this)(tensor->address);
    if (call.bias) (*this)(call.bias->address);
    if (call.residual) (*this)(call.residual->address);
  }

  std::vector<BufferId> from_, to_;
};

}  // namespace

std::string tuning_key(const Plan& plan, const Step& step) {
  FingerprintWriter writer;
  writer.write(step.kind, plan.precision);
  if (step.is_routine()) return writer.finish().text();  // it has one candidate, whatever its operands
  writer.write(step.attributes, step.keeps_float32, step.multiplies_float8, step.region.extents,
               step.region.reduced);
  for (const View& operand : step.operands)
    writer.write(operand.offset, operand.shape, operand.strides, appended_rows(plan, operand));
  for (const Region* region : {&step.prologue, &step.region}) {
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
    for (const Region* region : {&step.prologue, &step.region}) {
      for (const Instruction& each : region->code) numbers.write(each.scalar);
    }
    const std::tuple key(tuning_key(plan, step), numbers.finish().text(), step.backwards,
                         keeps_float32(plan.origins, step.origins));
    firsts.push_back(step.is_routine() ? index : distinct.try_emplace(key, index).first->second);
  }
  return firsts;
}

Tactic rebound(Tactic tactic, const Step& from, const Step& to) {
  const Rebinder rebind(from, to);
  for (Launch& launch : tactic.launches) std::visit(rebind, launch);
  for (PackedConstant& packed : tactic.packed) rebind(packed);
  return tactic;
}

}  // namespace outpace::cuda
