#pragma once

#include "engine/execution_context.h"

namespace outpace {

// Whether State::link_usual_names finds any.
bool has_usual_caches(const Engine& engine);

// Repeats one call from and to host memory, with the usual caches staying on the device as a state.
class StateCalls {
 public:
  StateCalls(const std::shared_ptr<const Engine>& engine, std::vector<Tensor> inputs);

  // Of the first call, without those that the state carries.
  const std::vector<NamedTensor>& first_outputs() const { return first_outputs_; }
  void call();

 private:
  std::vector<NamedTensor> advance(bool gives_state);

  std::shared_ptr<const Engine> engine_;
  std::unique_ptr<Queue> queue_;
  ExecutionContext context_;
  std::vector<Tensor> inputs_;
  std::vector<NamedTensor> first_outputs_;
};

}  // namespace outpace
