#include "ir/custom_call.h"

#include "base/error.h"

namespace outpace {

std::vector<Value> custom(Builder& builder, const std::shared_ptr<const CustomCall>& call,
                          const std::vector<Value>& inputs) {
  std::vector<NodeId> operands;
  for (const Value& input : inputs) {
    ensure(input.builder == &builder, "operands belong to one builder");
    operands.push_back(input.id);
  }
  std::vector<Value> results;
  for (const auto& [dtype, shape] : call->result_types) {
    element_count(shape);  // fails on negative and overflowing extents
    results.push_back(
        builder.add({Kind::custom, dtype, shape, operands, Custom{call, static_cast<int>(results.size())}}));
  }
  return results;
}

void require_host_launch(const CustomCall& call) {
  if (!call.on_host) fail(ErrorKind::unsupported, "the custom operator '{}' cannot run on a CPU", call.name);
}

void require_cuda_launch(const CustomCall& call) {
  if (!call.on_cuda) fail(ErrorKind::unsupported, "the custom operator '{}' cannot run on a GPU", call.name);
}

}  // namespace outpace
