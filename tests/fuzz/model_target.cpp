// An ONNX file is read, simplified, imported, planned and lowered for an H100, and run on the CPU.

#include "fuzz/model_target.h"

#include <algorithm>

#include "base/compare.h"
#include "build/check_samples.h"
#include "build/sample_inputs.h"
#include "cuda/lower/tactic.h"
#include "engine/execution_context.h"
#include "fuzz/targets.h"
#include "onnx/format/writer.h"
#include "onnx/import/importer.h"
#include "onnx/import/trace.h"
#include "reference/evaluator.h"
#include "reference/work.h"
#include "report/model_summary.h"
#include "simplify/simplify.h"
#include "support/h100_target.h"

namespace outpace::fuzz {
namespace {

// A valid model may ask for any amount of work, which is no fault. These keep the fuzzer moving.
constexpr double kMostWork = 1 << 17;
constexpr int kMostNodes = 1000;
constexpr int kMostSegments = 16;

struct NotTiny {};

bool is_tiny(const Graph& graph) {
  double elements = 0;
  for (const Node& node : graph.nodes) {
    // An empty tensor counts as its other extents, which loops may still walk.
    double count = 1;
    for (const int64_t extent : node.shape) count *= static_cast<double>(std::max<int64_t>(extent, 1));
    elements += count;
  }
  return graph.size() <= kMostNodes && elements <= kMostWork && work_of(graph) <= kMostWork;
}

// A float may be rounded across a threshold, which changes any value or size that follows.
bool is_exact(const Graph& graph) {
  return std::ranges::none_of(graph.nodes, [](const Node& node) { return is_float(node.dtype); });
}

void lower_for_h100(const Graph& imported, Precision precision) {
  const PlanTarget target = testing::h100_target(precision);
  const Graph optimized = optimize_for(imported, target, {});
  expect(outcome_of([&] { verify(optimized); }) == "accepted", "rewrites keep a graph well formed");
  const Plan plan = plan_for(optimized, target, {});
  for (const Step& step : plan.steps) {
    const std::vector<cuda::Candidate> candidates = cuda::propose(plan, step, cuda::DeviceSpec::h100(), {});
    if (!candidates.empty()) candidates.front().make();
  }
}

void simplify_and_write(const onnx::Source& source) {
  const Bytes written = Bytes::from(onnx::serialize_model(onnx::simplify_model(source).source));
  expect(outcome_of([&] { onnx::read_model(written, ""); }) == "accepted", "a written model can be read");
}

// The graph of the path that `inputs` take.
std::optional<Graph> tiny_trace(const onnx::Source& source, const std::vector<Tensor>& inputs) {
  int segments = 0;
  try {
    Graph whole = onnx::import_for_inputs(source, inputs, [&](const Graph& graph, const auto& operands) {
      if (++segments > kMostSegments || !is_tiny(graph)) throw NotTiny{};
      return evaluate(graph, operands);
    });
    return is_tiny(whole) ? std::optional(std::move(whole)) : std::nullopt;
  } catch (const NotTiny&) {
    return std::nullopt;
  }
}

}  // namespace

Bytes exact_copy(std::string_view bytes) {
  const auto copy = std::make_shared<const std::vector<char>>(bytes.begin(), bytes.end());
  return {{copy->data(), copy->size()}, copy};
}

void run_if_tiny(const ModelFile& model, const InputShapes& shapes) {
  const Graph start = onnx::import_until_read(model.source, shapes);
  if (!is_tiny(start)) return;
  const std::vector<NamedTensor> named = sample_inputs(start);
  const std::vector<Tensor> inputs = Signature(model.source).bind(named);
  const std::optional<Graph> whole = tiny_trace(model.source, inputs);
  if (!whole) return;
  const EngineOptions options{.device = {DeviceKind::cpu}, .threads = 1, .shapes = {shapes}, .tune = false};
  const auto engine = std::make_shared<const Engine>(model, options);
  const auto outputs = ExecutionContext(engine, OnFault::fail, Draws::fixed).run(named);
  const std::vector<Tensor> expected = evaluate(*whole, inputs);
  expect(outputs.size() == expected.size(), "the engine gives every output");
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Difference found = difference(outputs[i].tensor, expected[i]);
    expect(outputs[i].tensor.dtype() == expected[i].dtype(), "the engine gives the evaluator's types");
    expect(!is_exact(*whole) || (found.same_shape_and_type && found.max_abs == 0),
           "the engine gives the evaluator's integers");
  }
}

void take_model(std::string_view input) {
  const ModelFile model = read_model_bytes(exact_copy(input), "");
  describe_model(model);
  outcome_of([&] { simplify_and_write(model.source); });
  const InputShapes shapes = onnx::resolve_shapes(model.source, guessed_shapes(model.source).front());
  SegmentStore store(INT64_MAX);
  for (const auto& [key, segment] :
       outline_of(model.source, shapes, store, {.checks_indices = true}).segments) {
    if (segment.graph.size() <= kMostNodes)
      lower_for_h100(segment.graph, input.size() % 4 == 0 ? Precision::fp32 : Precision::fp16);
  }
  run_if_tiny(model, shapes);
}

}  // namespace outpace::fuzz
