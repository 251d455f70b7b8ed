#include "verify/baseline.h"

#include <algorithm>

#include "engine/execution_context.h"
#include "ir/custom_call.h"
#include "reference/evaluator.h"
#include "reference/work.h"

namespace outpace {
namespace {

bool needs_gpu(const Node& node) { return node.kind == Kind::custom && !node.as<Custom>().call->on_host; }

Baseline run_unfused(const Graph& imported, const std::vector<Tensor>& inputs, const Backend& backend,
                     const DiskCache& cache) {
  PlanOptions options = backend.plan_options(Precision::fp32);
  options.fuse_epilogues = false;
  options.write_in_place = false;
  const auto program = backend.build(make_plan(imported, options), {.tune = false, .cache = cache});
  std::vector<Tensor> outputs = allocate_outputs(program->plan());
  program->make_context()->run(inputs, outputs);
  return {"the unoptimized float32 graph on " + backend.device_name(), std::move(outputs)};
}

}  // namespace

Baseline compute_baseline(const Graph& imported, const std::vector<Tensor>& inputs, const Engine& engine,
                          double work_limit) {
  if (std::ranges::any_of(imported.nodes, needs_gpu))
    return run_unfused(imported, inputs, engine.backend(), engine.options().cache);
  if (work_of(imported) <= work_limit) return {"the reference evaluator", evaluate(imported, inputs)};
  const std::unique_ptr<Backend> cpu =
      engine.device_kind() == DeviceKind::cpu ? nullptr : cpu_backend_if_built(engine.options().threads);
  return run_unfused(imported, inputs, cpu ? *cpu : engine.backend(), engine.options().cache);
}

Baseline compute_baseline(const onnx::Source& source, const std::vector<Tensor>& inputs,
                          const Engine& engine) {
  const auto evaluate_segment = [&](const Graph& segment, const std::vector<Tensor>& operands) {
    return compute_baseline(segment, operands, engine).outputs;
  };
  return compute_baseline(onnx::import_for_inputs(source, inputs, evaluate_segment), inputs, engine);
}

}  // namespace outpace
