#include "base/spelling.h"
#include "common_arguments.h"
#include "console.h"
#include "cuda/lower/targets.h"
#include "engine/bucketing.h"
#include "engine/configuration.h"
#include "engine/custom_operators.h"
#include "engine/outline.h"
#include "engine/pipeline.h"
#include "onnx/import/importer.h"
#include "plan/fault_record.h"
#include "report/model_summary.h"
#include "report/table.h"

namespace outpace::cli {
namespace {

Graph with_printable_ports(Graph graph) {
  for (std::vector<Port>* ports : {&graph.inputs, &graph.outputs}) {
    for (Port& port : *ports) port.name = printable(port.name);
  }
  return graph;
}

std::pair<DeviceKind, PlanTarget> choose_target(const std::string& target_name, const ModelFile& model,
                                                EngineOptions options) {
  const std::string name = lowercase(target_name);
  if (const auto gpu = cuda::find_target(name)) {
    const auto saved = model.saved ? find_precision(model.saved->precision) : std::nullopt;
    const Precision precision = options.precision.value_or(saved.value_or(cuda::default_precision_of(*gpu)));
    return {DeviceKind::cuda, {cuda::plan_options_for(*gpu, precision), true}};
  }
  if (name == "cpu") {
    options.device = {DeviceKind::cpu};
  } else if (!name.empty()) {
    std::vector<std::string> names = cuda::target_names();
    names.emplace_back("cpu");
    fail(ErrorKind::bad_input, "unknown target '{}'. {}", target_name, suggest_among(name, names));
  }
  std::vector<std::string> notes;
  const OpenDevice device = choose_device(options, model.saved, notes);
  print_notes(notes);
  return {device.kind, target_of(*device.backend, choose_precision(options, model.saved, *device.backend))};
}

}  // namespace

ExitStatus inspect_command(const Parser& parse) {
  std::string path, target_name;
  bool prints_graph = false, prints_plan = false;
  CommonArguments common;
  parse(
      {{model_argument(path),
        {"--graph", "", "Print the optimized graph instead", &prints_graph},
        {"--plan", "", "Print the plan and its count of steps instead", &prints_plan},
        {"--target", "TARGET",
         "Plan for this instead of --device: cpu, t4, a100, a10, l4, h100, b200 or rtx5090", &target_name}},
       common.for_planning(),
       {"outpace inspect resnet.onnx", "outpace inspect resnet.onnx --plan --target h100 --precision fp16"}});

  EngineOptions options = common.engine_options();
  ModelFile model = read_model_file(path);
  model.source.operators = options.operators;
  if (model.saved) inherit_options(*model.saved, options);
  const InputShapes shapes = Signature(model.source).checked(first_shapes(options));
  if (!prints_graph && !prints_plan) {
    print(describe_model(model) + "\n");
    print(describe_support(model.source, shapes));
    return ExitStatus::done;
  }
  if (options.quantization && !(model.saved && model.saved->quantization))
    fail(ErrorKind::bad_input,
         "{} needs calibration. Inspect what 'outpace build' or 'outpace quantize' makes of the model.",
         name_of(*options.quantization));
  if (model.saved) require_custom_operators(model.source, model.saved->custom_operators);
  SegmentStore store(INT64_MAX);
  check_pins(model.source, options.float32.pinned);
  auto [kind, target] = choose_target(target_name, model, options);
  target.float32 = options.float32;
  const InputShapes resolved = onnx::resolve_shapes(model.source, shapes);
  const onnx::ImportMode mode = import_mode_for(options, target.options.recurrences);
  Outline outline = outline_of(model.source, resolved, store, mode);
  if (const Signature signature(model.source);
      switches_without(options.disabled).padding && resolved.size() == signature.inputs().size()) {
    const Bucketing bucketing(model.source, signature);
    const auto call = options.shapes.empty() && !options.ranges.empty()
                          ? bucketing.call_for(resolved, kind, Declared::in_range)
                          : std::nullopt;
    try {
      if (call)
        outline =
            outline_of(model.source, bucketing.capacities_of(call->padding), store, mode, &call->padding);
    } catch (const onnx::NotPaddable& obstacle) {
      print_notes({"each size has a plan of its own, because of " + obstacle.reason});
    }
    const onnx::Padding padding = bucketing.unpadded_call(resolved, kind).padding;
    if (auto padded = outline.is_padded
                          ? std::nullopt
                          : padded_outline(outline, model.source, resolved, store, mode, padding))
      outline = std::move(*padded);
  }
  for (size_t index = 0; index < outline.segments.size(); ++index) {
    if (!outline.syncs.empty()) print(fmt::format("Segment {}\n", index + 1));
    const onnx::ImportedSegment& segment = outline.segments[index].second;
    const Graph optimized = optimize_for(segment.graph, target, options.disabled);
    if (prints_graph) print(to_text(with_printable_ports(optimized)));
    if (!prints_plan) continue;
    Plan plan = plan_for(optimized, target, options.disabled);
    adopt_checks(plan, segment.checks);
    print(to_text(plan) + count_steps(plan) + "\n");
  }
  print(describe_syncs(outline.syncs));
  return ExitStatus::done;
}

}  // namespace outpace::cli
