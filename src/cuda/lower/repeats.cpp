#include "cuda/lower/repeats.h"

#include <algorithm>
#include <bit>
#include <map>

#include "base/error.h"
#include "plan/storage_type.h"

namespace outpace::cuda {
namespace {

// In order of use, with repetitions.
std::vector<BufferId> buffers_of(const Step& step) {
  std::vector<BufferId> buffers;
  buffers.reserve(step.operands.size());
  for (const View& operand : step.operands) buffers.push_back(operand.buffer);
  for (const Instruction& instruction : step.region.code) {
    if (instruction.buffer >= 0) buffers.push_back(instruction.buffer);
  }
  return buffers;
}

bool have_alike_buffers(const Plan& plan, const Step& left, const Step& right) {
  const std::vector<BufferId> lefts = buffers_of(left), rights = buffers_of(right);
  const auto role = [&](const std::vector<BufferId>& buffers, size_t use) {
    const Buffer& buffer = plan.buffers[buffers[use]];
    return std::tuple(std::ranges::find(buffers, buffers[use]) - buffers.begin(), buffer.dtype,
                      buffer.space == Space::constant);
  };
  for (size_t use = 0; use < lefts.size(); ++use) {
    if (role(lefts, use) != role(rights, use)) return false;
  }
  return true;
}

bool are_alike_views(const View& left, const View& right) {
  return left.offset == right.offset && left.shape == right.shape && left.strides == right.strides;
}

bool are_alike_instructions(const Instruction& left, const Instruction& right) {
  const auto fields = [](const Instruction& instruction) {
    return std::tie(instruction.code, instruction.dtype, instruction.op, instruction.operands,
                    instruction.scalar.integer, instruction.extent, instruction.offset, instruction.guard);
  };
  return fields(left) == fields(right) &&
         std::bit_cast<uint64_t>(left.scalar.real) == std::bit_cast<uint64_t>(right.scalar.real);
}

template <typename Attributes>
bool have_equal(const Step& left, const Step& right) {
  const auto* attributes = std::get_if<Attributes>(&left.attributes);
  return attributes == nullptr || *attributes == std::get<Attributes>(right.attributes);
}

bool are_alike(const Plan& plan, const Step& left, const Step& right) {
  const auto fields = [](const Step& step) {
    return std::tie(step.kind, step.flops, step.backwards, step.keeps_float32, step.region.extents,
                    step.region.reduced);
  };
  return !left.is_routine() && fields(left) == fields(right) && have_equal<Conv>(left, right) &&
         have_equal<Attention>(left, right) &&
         keeps_float32(plan.origins, left.origins) == keeps_float32(plan.origins, right.origins) &&
         std::ranges::equal(left.operands, right.operands, are_alike_views) &&
         std::ranges::equal(left.region.code, right.region.code, are_alike_instructions) &&
         have_alike_buffers(plan, left, right);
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

std::vector<int> first_alike(const Plan& plan) {
  std::vector<int> firsts;
  std::map<std::pair<int64_t, Shape>, std::vector<int>> distinct;  // by flops and extents
  for (const Step& step : plan.steps) {
    std::vector<int>& known = distinct[{step.flops, step.region.extents}];
    auto found =
        std::ranges::find_if(known, [&](int other) { return are_alike(plan, plan.steps[other], step); });
    if (found == known.end()) found = known.insert(found, static_cast<int>(firsts.size()));
    firsts.push_back(*found);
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
