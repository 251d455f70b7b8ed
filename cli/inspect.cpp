#include "base/spelling.h"
#include "common_arguments.h"
#include "console.h"
#include "cuda/lower/targets.h"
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

class InspectCommand : public Command {
 public:
  Usage usage() override {
    return {
        "inspect",
        "Describe a model or an engine, or print its optimized graph or plan",
        {model_argument(model_),
         {"--graph", "", "Print the optimized graph instead", &graph_},
         {"--plan", "", "Print the plan and its count of steps instead", &plan_},
         {"--target", "TARGET",
          "Plan for this instead of --device: cpu, t4, a100, a10, l4, h100, b200 or rtx5090", &target_}},
        common_.for_planning(),
        {"outpace inspect resnet.onnx", "outpace inspect resnet.onnx --plan --target h100 --precision fp16"}};
  }

  ExitStatus run() override {
    EngineOptions options = common_.engine_options();
    ModelFile model = read_model_file(model_);
    model.source.operators = options.operators;
    if (model.saved) inherit_options(*model.saved, options);
    const InputShapes shapes =
        options.shapes.empty() ? InputShapes() : Signature(model.source).checked(options.shapes.front());
    if (graph_ || plan_) {
      if (model.saved) require_custom_operators(model.source, model.saved->custom_operators);
      SegmentStore store;
      const Outline outline =
          outline_of(model.source, onnx::resolve_shapes(model.source, shapes), store, checked_with(options));
      check_pins(model.source, options.float32.pinned);
      PlanTarget target = choose_target(model, options);
      target.float32 = options.float32;
      for (size_t index = 0; index < outline.segments.size(); ++index) {
        if (!outline.syncs.empty()) print(fmt::format("Segment {}\n", index + 1));
        print_stages(outline.segments[index].second, target, options);
      }
      print(describe_syncs(outline.syncs));
    } else {
      print(describe_model(model) + "\n");
      print(describe_support(model.source, shapes));
    }
    return ExitStatus::done;
  }

 private:
  PlanTarget choose_target(const ModelFile& model, EngineOptions options) const {
    const std::string name = lowercase(target_);
    if (const auto gpu = cuda::find_target(name)) {
      const auto saved = model.saved ? find_precision(model.saved->precision) : std::nullopt;
      const Precision precision =
          options.precision.value_or(saved.value_or(cuda::default_precision_of(*gpu)));
      return {cuda::plan_options_for(*gpu, precision), true};
    }
    if (name == "cpu") {
      options.device = {DeviceKind::cpu};
    } else if (!name.empty()) {
      std::vector<std::string> names = cuda::target_names();
      names.emplace_back("cpu");
      fail(ErrorKind::bad_input, "unknown target '{}'. {}", target_, suggest_among(name, names));
    }
    std::vector<std::string> notes;
    const OpenDevice device = choose_device(options, model.saved, notes);
    print_notes(notes);
    return target_of(*device.backend, choose_precision(options, model.saved, *device.backend));
  }

  void print_stages(const onnx::ImportedSegment& segment, const PlanTarget& target,
                    const EngineOptions& options) const {
    const Graph optimized = optimize_for(segment.graph, target, options.disabled);
    if (graph_) print(to_text(with_printable_ports(optimized)));
    if (!plan_) return;
    Plan plan = plan_for(optimized, target, options.disabled);
    adopt_checks(plan, segment.checks);
    print(to_text(plan) + count_steps(plan) + "\n");
  }

  std::string model_, target_;
  bool graph_ = false, plan_ = false;
  CommonArguments common_;
};

}  // namespace

std::unique_ptr<Command> inspect_command() { return std::make_unique<InspectCommand>(); }

}  // namespace outpace::cli
