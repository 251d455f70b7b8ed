#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "hosts/runner.h"
#include "hosts/triton/server.h"

namespace outpace::triton {

// One of the workers that Triton runs a model on. Those on a device share its engine.
class Instance {
 public:
  Instance(InstanceHandle* handle, std::shared_ptr<const outpace_engine> engine, bool is_batched);

  // Answers and releases each.
  void execute(std::span<RequestHandle* const> requests);

 private:
  struct Request;
  struct Times {
    uint64_t start, compute_start, compute_end;
  };

  Request read(RequestHandle* handle) const;
  void serve(std::span<const Request> batch);
  void run(std::span<const Request> batch, Times& times);
  void write_outputs(const Request& request, std::optional<int64_t> first_row, ResponseHandle* response);
  void copy(void* to, const void* from, int64_t bytes, std::optional<int> foreign_gpu);
  void finish(RequestHandle* request, ResponseHandle* response, Failure* failure, const Times& times);

  InstanceHandle* handle_;
  std::shared_ptr<const outpace_engine> engine_;
  bool is_batched_;
  std::optional<int> gpu_;
  std::unique_ptr<Queue> queue_;
  hosts::ContextHandle context_;  // which may hold memory of the queue's stream
};

}  // namespace outpace::triton
