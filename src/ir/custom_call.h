#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "ir/typing.h"

namespace outpace {

// A user's operator, bound to one node's attributes and to the types and shapes of its inputs.
//
// Its results must depend on nothing but its inputs: it is not called if no result is used, and two uses of
// one CustomCall on the same inputs are one call. It is never folded, even if its inputs are constants.
class CustomCall {
 public:
  // Dense and row-major, in the model's types at any precision. Results overlap nothing, and each has memory,
  // used or not. The pointer of an empty tensor must not be followed.
  struct Pointers {
    std::span<const void* const> inputs;
    std::span<void* const> results;
  };

  std::string name;
  std::vector<ResultType> result_types;

  // Either may be empty, and a build for that device then fails. Several threads may call them at once, and
  // they report a failure by throwing.
  std::function<void(Pointers)> on_host;                // for the CPU back end and the reference evaluator
  std::function<void(Pointers, void* stream)> on_cuda;  // enqueues its work on that CUstream

  // Whether `on_cuda` only enqueues work that a CUDA graph can record. It is then called when a graph is
  // recorded, and otherwise in every run.
  bool capturable = false;
  bool through_host = false;  // `on_cuda` only copies the tensors and calls `on_host`

  // Two calls with the same identity compute the same function of their inputs.
  std::string identity;
  const std::string& fingerprint_fields() const { return identity; }
};

// One Value for each of the call's results.
std::vector<Value> custom(Builder& builder, const std::shared_ptr<const CustomCall>& call,
                          const std::vector<Value>& inputs);

// Fails with ErrorKind::unsupported unless the call has that launch.
void require_host_launch(const CustomCall& call);
void require_cuda_launch(const CustomCall& call);

}  // namespace outpace
