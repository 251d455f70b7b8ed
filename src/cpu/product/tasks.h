#pragma once

#include <memory>
#include <string>

#include "cpu/kernel.h"
#include "cpu/team_interruption.h"
#include "cpu/threads.h"

namespace outpace::cpu {

// A kernel of independent tasks. `sizes_of(memory)` says how large a run's work is, and `make(sizes)` gives a
// method for that, which has tasks(), workspace_bytes() and run(memory, workspace, task).
template <typename SizesOf, typename Make>
Kernel kernel_of(std::string name, int threads, SizesOf sizes_of, Make make) {
  using Sizes = std::invoke_result_t<SizesOf, const Memory&>;
  const auto recipe = std::make_shared<const std::pair<SizesOf, Make>>(std::move(sizes_of), std::move(make));
  auto launch = [recipe, threads, sizes = Sizes(),
                 method = std::invoke_result_t<Make, Sizes>()](const Memory& memory) mutable {
    if (Sizes now = recipe->first(memory); !method || now != sizes) {
      method = recipe->second(now);
      sizes = std::move(now);
    }
    memory.workspaces.reserve(method->workspace_bytes());
    TeamInterruption interruption;
    share_tasks(threads, method->tasks(), [&](int thread, int64_t task) {
      if (!interruption.is_requested(thread)) method->run(memory, memory.workspaces[thread], task);
    });
  };
  return {std::move(name), std::move(launch)};
}

}  // namespace outpace::cpu
