#include "cuda/runtime/ranges.h"

#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>

namespace outpace::cuda {
namespace {

struct NvtxRange {
  explicit NvtxRange(const std::string& name) { nvtxRangePushA(name.c_str()); }
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
  ~NvtxRange() { nvtxRangePop(); }
};

}  // namespace

void enclose_in_ranges(Commands& commands, const Plan& plan, int step) {
  std::string name;
  for (const int origin : plan.steps[step].origins)
    name += (name.empty() ? "" : " + ") + plan.origins[origin].name;
  if (name.empty()) name = name_of(plan.steps[step].kind);
  for (Command& command : commands) {
    command.enqueue = [name, enqueue = std::move(command.enqueue)](CUstream stream) {
      const NvtxRange range(name);
      enqueue(stream);
    };
  }
}

}  // namespace outpace::cuda

#else

void outpace::cuda::enclose_in_ranges(Commands& /*commands*/, const Plan& /*plan*/, int /*step*/) {}

#endif
