#include <algorithm>
#include "base/ranges.h"
#include "base/spelling.h"
#include "measure/recorded_run.h"
#include "onnx/format/narrow_type.h"
#include "report/model_summary.h"
#include "report/reports.h"
#include "report/table.h"

namespace outpace {
namespace {

std::string milliseconds(double value) { return fmt::format("{:.{}f}", value, value < 1 ? 4 : 3); }

std::string type_and_shape(DType dtype, const Shape& shape) {
  return fmt::format("{} {}", name_of(dtype), to_string(shape));
}

void add_checks(Table& table, const std::string& label, const std::vector<OutputCheck>& checks) {
  for (const OutputCheck& check : checks) {
    const std::string measure = is_float(check.dtype) ? fmt::format("relative L2 error {:.2e} (limit {:.2g})",
                                                                    check.relative_l2_error, check.tolerance)
                                                      : "must be exact";
    table.add_row({label, check.name, type_and_shape(check.dtype, check.shape), measure,
                   check.passed() ? "ok" : "FAILED: " + check.problem});
  }
}

// The first tensors beyond the limit, or else those nearest to it.
std::string tensors_text(std::vector<TensorCheck> tensors) {
  constexpr size_t kShown = 5;
  const size_t count = tensors.size();
  const auto is_within = [](const TensorCheck& tensor) { return tensor.check.passed(); };
  const bool all_within = std::ranges::all_of(tensors, is_within);
  if (all_within) {
    std::ranges::stable_sort(tensors, std::greater(),
                             [](const TensorCheck& each) { return each.check.relative_l2_error; });
  } else {
    std::erase_if(tensors, is_within);
  }
  Table table("llll");
  for (size_t i = 0; i < std::min(tensors.size(), kShown); ++i) {
    const auto& [node, op_type, check] = tensors[i];
    table.add_row({fmt::format("{:.2e}", check.relative_l2_error), op_type, check.name,
                   type_and_shape(check.dtype, check.shape)});
  }
  return fmt::format("Of {} compared, {}\n{}", counted(count, "tensor"),
                     all_within ? "none is beyond the limit. The largest errors:"
                                : fmt::format("these are the first of {} beyond the limit:", tensors.size()),
                     table.text());
}

std::string inputs_text(const std::vector<TensorInfo>& inputs) {
  const auto text_of = [](const TensorInfo& input) {
    return input.name + " " + type_and_shape(input.dtype, input.shape);
  };
  return inputs.empty() ? "none" : joined(transformed(inputs, text_of));
}

std::vector<TensorInfo> inputs_of(const Signature& signature, const InputShapes& shapes) {
  return transformed(signature.inputs(), [&](const onnx::ValueInfo& input) {
    return TensorInfo{input.name, onnx::port_dtype(input.type).value(), shapes.at(input.name)};
  });
}

std::string memory_text(const ProgramSummary& summary) {
  return fmt::format("weights {}, arena {} (peak live {})", byte_count(summary.weight_bytes),
                     byte_count(summary.arena_bytes), byte_count(summary.peak_live_bytes));
}

std::string effort_text(const ProgramSummary& summary) {
  return fmt::format("{} compiled, {} tuned", counted(summary.kernels_compiled, "kernel"),
                     counted(summary.steps_tuned, "step"));
}

std::string timing_table(const Benchmark& benchmark) {
  Table table("lrrrrrrr");
  table.add_row({"milliseconds", "min", "median", "mean", "p90", "p99", "max", "samples"});
  const auto add = [&](const char* label, const Distribution& times) {
    table.add_row({label, milliseconds(times.min), milliseconds(times.median), milliseconds(times.mean),
                   milliseconds(times.p90), milliseconds(times.p99), milliseconds(times.max),
                   std::to_string(times.samples)});
  };
  add("compute", benchmark.compute);
  add("copy in", benchmark.copy_in);
  add("copy out", benchmark.copy_out);
  add("enqueue", benchmark.enqueue);
  add("latency", benchmark.latency);
  add("pipelined", benchmark.pipelined);
  if (benchmark.traffic) add("varied sizes", benchmark.traffic->latency);
  return table.text();
}

std::string shapes_text(const StepProfile& step) {
  const auto operands = transformed(step.operand_shapes, [](const Shape& shape) { return to_string(shape); });
  const std::string before = operands.empty() ? "" : joined(operands) + " -> ";
  const std::string after = step.reduced_shape.empty() ? "" : " over " + to_string(step.reduced_shape);
  return before + to_string(step.result_shape) + after;
}

std::string step_table(const std::vector<StepProfile>& steps) {
  Table table("rllrrrll");
  table.add_row({"step", "kind", "tactic", "us", "TFLOP/s", "GB/s", "shapes", "origin"});
  double total = 0;
  for (size_t i = 0; i < steps.size(); ++i) {
    const StepProfile& step = steps[i];
    table.add_row({std::to_string(i), std::string(name_of(step.kind)), step.tactic,
                   fmt::format("{:.1f}", step.microseconds), fmt::format("{:.2f}", step.tflops_per_second()),
                   fmt::format("{:.0f}", step.gigabytes_per_second()), shapes_text(step),
                   step.origins.empty() ? "" : step.origins.front()});
    total += step.microseconds;
  }
  table.add_row({"", "total", "", fmt::format("{:.1f}", total)});
  return table.text();
}

}  // namespace

std::string text_report(const Verification& verification) {
  std::string text =
      fmt::format("{} {}", verification.passed() ? "PASS" : "FAIL", printable(verification.model));
  if (!verification.device.empty())
    text += fmt::format(" on {} at {}", verification.device, verification.precision);
  std::string outputs, tensors;
  for (const DataSetCheck& data_set : verification.data_sets) {
    const std::string against = data_set.expected_from.empty() ? "" : " against " + data_set.expected_from;
    // Many outputs share one heading.
    const bool has_heading = !against.empty() && data_set.outputs.size() > 1;
    Table table("lllll");
    add_checks(table, has_heading ? "" : data_set.name + against, data_set.outputs);
    outputs += (has_heading ? "  " + printable(data_set.name + against) + "\n" : "") + table.text();
    if (!data_set.tensors.empty()) tensors += tensors_text(data_set.tensors);
  }
  const std::string cause = verification.diagnosis ? printable(verification.diagnosis->text) + "\n" : "";
  return text + "\n" + outputs + tensors + cause;
}

std::string text_report(const Benchmark& benchmark) {
  Table facts("ll");
  facts.add_row(
      {"inputs", inputs_text(benchmark.inputs) + (benchmark.has_generated_inputs ? ", generated" : "")});
  facts.add_row(
      {"build", fmt::format("{:.2f} s: {}", benchmark.build_seconds, effort_text(benchmark.summary))});
  facts.add_row({"launches", std::to_string(benchmark.summary.launches)});
  facts.add_row(
      {"memory", memory_text(benchmark.summary) + ", host peak " + byte_count(benchmark.peak_host_bytes)});
  facts.add_row({"first call", milliseconds(benchmark.first_call) + " ms"});
  facts.add_row({"throughput", fmt::format("{:.2f} queries/s", benchmark.throughput)});
  if (const std::optional<Traffic>& traffic = benchmark.traffic) {
    facts.add_row({"varied sizes", fmt::format("from {}: {} planned, with {} compiled", traffic->source,
                                               counted(traffic->first_meetings, "call"),
                                               counted(traffic->kernels_compiled, "kernel"))});
    if (!traffic->obstacle.empty())
      facts.add_row({"", "each has its own plan, because of " + traffic->obstacle});
  }
  Table checks("lllll");
  add_checks(checks, "output", benchmark.outputs);

  std::string text = fmt::format("{} on {} at {}\n{}\n{}", printable(benchmark.model), benchmark.device,
                                 benchmark.precision, facts.text(), timing_table(benchmark));
  if (!benchmark.outputs.empty()) text += "\n" + checks.text();
  text += describe_syncs(benchmark.syncs);
  if (!benchmark.steps.empty()) text += "\n" + step_table(benchmark.steps);
  return text;
}

std::string text_report(const BuiltEngine& built) {
  const Engine& engine = *built.engine;
  Table table("ll");
  for (const InputShapes& shapes : engine.options().shapes) {
    const DeclaredBuild& declared = engine.declared_build(shapes);
    ProgramSummary summary;
    size_t steps = 0;
    for (const auto& program : declared.programs) {
      add_segment(program->summary(), 1, summary);
      steps += program->plan().steps.size();
    }
    table.add_row({"inputs", inputs_text(inputs_of(engine.signature(), shapes))});
    table.add_row({"plan", fmt::format("{} from {}: {}", counted(steps, "step"),
                                       counted(engine.source().graph.nodes.size(), "ONNX node"),
                                       effort_text(summary))});
    if (!declared.syncs.empty()) {
      table.add_row({"cuts", fmt::format("{} built; those that depend on a size are planned on first use",
                                         counted(declared.programs.size(), "segment"))});
    }
    table.add_row({"launches", std::to_string(summary.launches)});
    table.add_row({"memory", memory_text(summary)});
  }
  for (const ShapeRange& range : engine.options().ranges) {
    const auto text_of = [&](const std::string& name) {
      return name + " " + range_text(range.lowest.at(name), range.highest.at(name));
    };
    table.add_row({"range", joined(transformed(engine.signature().input_names(), text_of))});
  }
  if (!engine.options().ranges.empty())
    table.add_row({"", counted(engine.range_programs().size(), "capacity plan")});
  return fmt::format("Built for {} at {} in {:.2f} s\n{}", engine.backend().device_name(),
                     engine.precision_name(), built.seconds, table.text());
}

std::string text_report(const std::vector<Component>& components) {
  Table table("lll");
  std::string remedies;
  for (const Component& component : components) {
    const bool has_version = component.found || !component.version.empty();
    table.add_row({component.name, has_version ? component.version : "missing", component.location});
    if (!component.remedy.empty()) remedies += fmt::format("  {}: {}\n", component.name, component.remedy);
  }
  return table.text() + (remedies.empty() ? "" : "\nTo get what is missing\n" + printable_lines(remedies));
}

}  // namespace outpace
