#include "measure/state_calls.h"

#include <algorithm>

namespace outpace {

bool has_usual_caches(const Engine& engine) {
  try {
    State(engine.source(), engine.signature()).link_usual_names();
    return true;
  } catch (const Error&) {
    return false;
  }
}

StateCalls::StateCalls(const std::shared_ptr<const Engine>& engine, std::vector<Tensor> inputs)
    : engine_(engine),
      queue_(engine->backend().make_queue(std::nullopt)),
      context_(engine, OnFault::ignore, Draws::fixed),
      inputs_(std::move(inputs)) {
  context_.state().link_usual_names();
  first_outputs_ = advance(/*gives_state=*/true);
}

// Each cache is cut back to the length that it was given with, so that all calls have the same sizes.
void StateCalls::call() {
  std::vector<Carried> carried = context_.state().carried();
  for (Carried& each : carried) {
    const Shape& given = inputs_[each.input].shape();
    if (std::ranges::equal(given, each.room, std::less_equal())) each.tensor->shape = given;
  }
  context_.state().assign(carried);
  advance(/*gives_state=*/false);
}

std::vector<NamedTensor> StateCalls::advance(bool gives_state) {
  std::vector<std::optional<DeviceTensor>> on_device(inputs_.size());
  for (size_t port = 0; port < inputs_.size(); ++port) {
    if (!gives_state && context_.state().of_input(port) != nullptr) continue;
    const Tensor& input = inputs_[port];
    if (!gives_state &&
        engine_->device_kind() == DeviceKind::cpu) {  // where a plain call copies nothing either
      on_device[port] = {input.dtype(), input.shape(), {std::shared_ptr<void>(), input.bytes()}};
      continue;
    }
    on_device[port] = {input.dtype(), input.shape(), queue_->allocate(input.byte_size())};
    queue_->copy(on_device[port]->data.get(), input.bytes(), input.byte_size());
  }
  const std::vector<DeviceTensor> results = context_.advance(std::move(on_device), *queue_);
  std::vector<NamedTensor> outputs;
  for (size_t port = 0; port < results.size(); ++port) {
    if (context_.state().of_output(port) != nullptr) continue;
    outputs.push_back(
        {engine_->source().graph.outputs[port].name, Tensor(results[port].dtype, results[port].shape)});
    queue_->copy(outputs.back().tensor.bytes(), results[port].data.get(), results[port].byte_size());
  }
  context_.finish(*queue_);
  return outputs;
}

}  // namespace outpace
