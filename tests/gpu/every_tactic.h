#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "base/environment.h"
#include "base/error.h"
#include "cuda/runtime/backend.h"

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

inline std::string mode_name(bool dynamic) { return dynamic ? "dynamic" : "static"; }

// Round k builds each step with its k-th candidate. `check` gets each round's program, whose precision is the
// closest that this GPU has.
inline void for_every_tactic(const Graph& graph, Precision precision, bool dynamic,
                             const std::set<std::string>& disabled,
                             const std::function<void(const Program&)>& check) {
  const std::string target = environment("OUTPACE_TARGET");
  const cuda::DeviceSpec device = cuda::device_spec(0, target);
  if (device.capability < 80 && precision != Precision::fp32) precision = Precision::fp16;
  const Plan plan = make_plan(graph, cuda::plan_options_for(device, precision));
  BuildOptions options{.tune = false,
                       .dynamic_kernels = dynamic,
                       .cache = DiskCache(::testing::TempDir() + "outpace-kernels"),
                       .switches = switches_without(disabled)};
  cuda::compile_candidates(plan, device, options);
  const std::vector<std::string> unnamed(plan.steps.size());
  std::vector<std::vector<std::string>> rounds = {unnamed};
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    const auto candidates = cuda::propose(plan, plan.steps[step], device, options.switches, dynamic);
    rounds.resize(std::max(rounds.size(), candidates.size()), unnamed);
    for (size_t round = 0; round < candidates.size(); ++round) rounds[round][step] = candidates[round].name;
  }
  for (const auto& names : rounds) {
    std::string trace = fmt::format("at {}:", name_of(precision));
    for (const std::string& name : names) trace += " [" + name + "]";
    SCOPED_TRACE(trace);
    options.tactic_filter = [&](int step, const std::string& name) { return name == names[step]; };
    const auto program = cuda::make_backend(0, target)->build(plan, options);
    const ProgramSummary& summary = program->summary();
    for (size_t step = 0; step < names.size(); ++step) {
      const bool may_refuse =
          names[step].empty() || names[step].starts_with("cudnn") || names[step].starts_with("cublas");
      EXPECT_TRUE(may_refuse || summary.tactics[step] == names[step]) << names[step] << " was refused";
    }
    for (const std::string& note : summary.notes)
      EXPECT_EQ(note.find("is left out"), std::string::npos) << note;
    check(*program);
  }
}

}  // namespace outpace::testing
