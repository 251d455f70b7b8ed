#pragma once

#include <memory>
#include <string>

#include "cpu/kernel.h"
#include "cpu/team_interruption.h"
#include "cpu/threads.h"

namespace outpace::cpu {

// A kernel of independent tasks. The method has tasks(), workspace_bytes() and run(memory, workspace, task).
template <typename Method>
Kernel kernel_of(std::string name, std::shared_ptr<const Method> method, int threads) {
  const auto launch = [method, threads](const Memory& memory) {
    TeamInterruption interruption;
    share_tasks(threads, method->tasks(), [&](int thread, int64_t task) {
      if (!interruption.is_requested(thread)) method->run(memory, memory.workspaces[thread], task);
    });
  };
  return {std::move(name), launch, method->workspace_bytes()};
}

}  // namespace outpace::cpu
