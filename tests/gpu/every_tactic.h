#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "cuda/runtime/forced.h"

namespace outpace::testing {

inline std::vector<Tensor> run_once(Context& context, const Plan& plan, const std::vector<Tensor>& inputs) {
  std::vector<Tensor> outputs;
  outputs.reserve(plan.outputs.size());
  for (const TensorInfo& output : plan.outputs) outputs.emplace_back(output.dtype, output.shape);
  context.run(inputs, outputs);
  return outputs;
}

inline std::vector<Tensor> run_repeatably(const Program& program, const std::vector<Tensor>& inputs) {
  const auto context = program.make_context();
  std::vector<Tensor> first = run_once(*context, program.plan(), inputs);
  const std::vector<Tensor> second = run_once(*context, program.plan(), inputs);
  for (size_t i = 0; i < first.size(); ++i)
    EXPECT_TRUE(std::equal(first[i].bytes(), first[i].bytes() + first[i].byte_size(), second[i].bytes()));
  return first;
}

inline std::string mode_name(bool flexible) { return flexible ? "flexible" : "baked"; }

// Round k builds each step with its k-th candidate. `check` gets each round's program, whose precision is the
// closest that this GPU has.
inline void for_every_tactic(const Graph& graph, Precision precision, bool flexible,
                             const std::set<std::string>& disabled,
                             const std::function<void(const Program&)>& check) {
  const cuda::DeviceSpec device = cuda::device_spec(0);
  if (device.capability < 80 && precision != Precision::fp32) precision = Precision::fp16;
  const Plan plan = make_plan(graph, cuda::plan_options_for(device, precision));
  const BuildOptions options{.tune = false,
                             .flexible = flexible,
                             .cache = DiskCache(::testing::TempDir() + "outpace-kernels"),
                             .disabled = disabled};
  cuda::compile_candidates(plan, device, options);
  const std::vector<std::string> unnamed(plan.steps.size());
  std::vector<std::vector<std::string>> rounds = {unnamed};
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    const auto candidates = cuda::propose(plan, plan.steps[step], device, disabled, flexible);
    rounds.resize(std::max(rounds.size(), candidates.size()), unnamed);
    for (size_t round = 0; round < candidates.size(); ++round) rounds[round][step] = candidates[round].name;
  }
  for (const auto& names : rounds) {
    std::string trace = fmt::format("at {}:", name_of(precision));
    for (const std::string& name : names) trace += " [" + name + "]";
    SCOPED_TRACE(trace);
    const cuda::ForcedBuild build = cuda::build_forced(0, plan, names, options);
    if (build.program) {
      check(*build.program);
    } else {
      EXPECT_TRUE(trace.find("[cu") != std::string::npos) << "only a library may refuse: " << build.refusal;
    }
  }
}

}  // namespace outpace::testing
