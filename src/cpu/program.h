#pragma once

#include <memory>
#include <vector>

#include "cpu/kernel.h"
#include "plan/backend.h"
#include "plan/weight_store.h"

namespace outpace::cpu {

class CpuProgram final : public Program {
 public:
  CpuProgram(Plan plan, int threads, WeightStore<Tensor>& weights, const BuildOptions& options);

  // Constants that kernels read hold their buffer's type, and the others hold no data any more.
  // A step may write its result over the residual that it adds.
  const Plan& plan() const override { return plan_; }
  const ProgramSummary& summary() const override { return summary_; }
  std::unique_ptr<Context> make_context_in(Workspace& workspace) const override;
  std::unique_ptr<Timer> make_timer(std::vector<Tensor> inputs, std::vector<Tensor> outputs) const override;
  std::string compiled_blob() const override { return {}; }

  int threads() const { return threads_; }
  const std::vector<std::vector<Kernel>>& kernels() const { return kernels_; }  // by step

 private:
  Plan plan_;
  int threads_;
  std::vector<std::vector<Kernel>> kernels_;
  ProgramSummary summary_;
  std::vector<WeightStore<Tensor>::Claim> claims_;
};

}  // namespace outpace::cpu
