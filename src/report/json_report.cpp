// All JSON that reports write and read is in this file, because the library is slow to compile.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/ranges.h"
#include "engine/release.h"
#include "onnx/format/foreign_file.h"
#include "report/explain/trt_profile.h"
#include "report/reports.h"

namespace outpace {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kProfileRemedy = "Write it with trtexec --exportProfile=FILE --separateProfileRun.";

// ONNX does not hold names to UTF-8, and JSON does. Numbers that are not finite become null.
std::string serialized(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json sync_json(const HostSync& sync) {
  return {{"node", sync.origin.name},
          {"op", sync.origin.op_type},
          {"reason", sync.reason},
          {"next_step", sync.next_step}};
}

Json tensor_json(const TensorInfo& tensor) {
  return {{"name", tensor.name}, {"dtype", name_of(tensor.dtype)}, {"shape", tensor.shape}};
}

Json output_json(const OutputCheck& check) {
  Json json = tensor_json({check.name, check.dtype, check.shape});
  json["relative_l2_error"] = check.relative_l2_error;
  json["tolerance"] = check.tolerance;
  json["passed"] = check.passed();
  json["problem"] = text_or_null(check.problem);
  return json;
}

Json distribution_json(const Distribution& distribution) {
  return {{"min", distribution.min},        {"median", distribution.median}, {"mean", distribution.mean},
          {"p90", distribution.p90},        {"p99", distribution.p99},       {"max", distribution.max},
          {"samples", distribution.samples}};
}

Json tensor_check_json(const TensorCheck& tensor) {
  Json json = output_json(tensor.check);
  json["node"] = tensor.node;
  json["op_type"] = tensor.op_type;
  return json;
}

Json data_set_json(const DataSetCheck& data_set) {
  return {{"name", data_set.name},
          {"expected_from", text_or_null(data_set.expected_from)},
          {"passed", all_passed(data_set.outputs)},
          {"outputs", transformed(data_set.outputs, output_json)},
          {"tensors", transformed(data_set.tensors, tensor_check_json)}};
}

Json diagnosis_json(const Diagnosis& diagnosis) {
  return {{"cause", cause_name(diagnosis.cause)},     {"text", diagnosis.text},
          {"node", text_or_null(diagnosis.node)},     {"op_type", text_or_null(diagnosis.op_type)},
          {"tactic", text_or_null(diagnosis.tactic)}, {"optimizations", diagnosis.optimizations}};
}

Json verification_json(const Verification& verification) {
  return {{"model", verification.model},
          {"device", text_or_null(verification.device)},
          {"precision", text_or_null(verification.precision)},
          {"passed", verification.passed()},
          {"error", text_or_null(verification.error ? verification.error->what() : "")},
          {"notes", verification.notes},
          {"data_sets", transformed(verification.data_sets, data_set_json)},
          {"diagnosis", verification.diagnosis ? diagnosis_json(*verification.diagnosis) : Json()}};
}

Json steps_json(const std::vector<StepProfile>& steps) {
  Json array = Json::array();
  for (const StepProfile& step : steps) {
    array.push_back({{"index", array.size()},
                     {"kind", name_of(step.kind)},
                     {"tactic", step.tactic},
                     {"time_us", step.microseconds},
                     {"flops", step.flops},
                     {"bytes", step.bytes},
                     {"tflops_per_s", step.tflops_per_second()},
                     {"gb_per_s", step.gigabytes_per_second()},
                     {"operand_shapes", step.operand_shapes},
                     {"result_shape", step.result_shape},
                     {"reduced_shape", step.reduced_shape},
                     {"origins", step.origins}});
  }
  return array;
}

Json node_names_json(const Explanation& explanation, const std::vector<int>& nodes) {
  return transformed(nodes, [&](int node) { return explanation.nodes[node].name; });
}

Json timed_step_json(const Explanation& explanation, const TimedStep& step) {
  return {{"name", step.name},
          {"op", step.op},
          {"module", step.module},
          {"nodes", node_names_json(explanation, step.nodes)},
          {"kind", step.kind},
          {"kernel", step.kernel},
          {"precision", step.precision},
          {"shapes", step.shapes},
          {"ms", step.ms},
          {"percent", explanation.percent(step.ms)},
          {"flops", step.flops},
          {"bytes", step.bytes},
          {"limit_ms", step.limit_ms},
          {"bound", name_of(step.bound)}};
}

Json finding_json(const Explanation& explanation, const Finding& finding) {
  return {{"kind", finding.kind},
          {"ms", finding.ms},
          {"text", finding.text},
          {"remedy", finding.remedy},
          {"nodes", node_names_json(explanation, finding.nodes)},
          {"steps", finding.steps}};
}

Json rollup_json(const Rollup& rollup) {
  return {{"name", rollup.name}, {"ms", rollup.ms}, {"steps", rollup.steps}};
}

Json side_by_side_json(const SideBySide& against) {
  const auto module_json = [](const ModuleTimes& times) {
    return Json{{"name", times.module},
                {"ms", times.ms},
                {"framework_ms", times.framework_ms},
                {"steps", times.steps}};
  };
  return {{"name", against.framework},
          {"ms", against.framework_ms},
          {"unplaced_ms", against.unplaced_ms},
          {"modules", transformed(against.modules, module_json)}};
}

Json remedy_json(const TriedRemedy& remedy) {
  return {{"kind", remedy.kind},         {"change", remedy.change},
          {"command", remedy.command},   {"before_ms", remedy.before_ms},
          {"after_ms", remedy.after_ms}, {"helps", remedy.helps},
          {"error", remedy.error},       {"problem", text_or_null(remedy.problem)}};
}

void add_measurements(Json& json, const Explanation& explanation) {
  const Benchmark& benchmark = *explanation.benchmark;
  json["inputs"] = transformed(benchmark.inputs, tensor_json);
  json["generated_inputs"] = benchmark.has_generated_inputs;
  json["launches"] = benchmark.summary.launches;
  json["cuts"] = transformed(benchmark.syncs, sync_json);
  json["compute_ms"] = distribution_json(benchmark.compute);
  json["copy_in_ms"] = distribution_json(benchmark.copy_in);
  json["copy_out_ms"] = distribution_json(benchmark.copy_out);
  json["latency_ms"] = distribution_json(benchmark.latency);
  Json& rewrites = json["rewrites"] = Json::object();
  for (const auto& [rule, count] : explanation.rewrites) rewrites[rule] = count;
  if (explanation.against) json["against"] = side_by_side_json(*explanation.against);
  if (explanation.remedies) json["remedies"] = transformed(*explanation.remedies, remedy_json);
  if (!explanation.unoptimized) return;
  json["unoptimized"] = {{"ms", explanation.unoptimized->ms}, {"steps", explanation.unoptimized->steps}};
}

Json compared_model_json(const ComparedModel& model, double ms) {
  return {{"model", model.name},
          {"device", model.device},
          {"precision", model.precision},
          {"ms", ms},
          {"steps", model.steps.size()}};
}

Json changed_weight_json(const ChangedWeight& weight) {
  return {{"name", weight.name}, {"relative_l2_change", weight.relative_l2}, {"nodes", weight.readers}};
}

Json step_change_json(const StepChange& change) {
  return {{"module", change.module},   {"op", change.op},           {"node", change.node},
          {"a_steps", change.a_steps}, {"b_steps", change.b_steps}, {"a_ms", change.a_ms},
          {"b_ms", change.b_ms}};
}

// Not the ordered kind, whose objects copy their members as they grow, recursing as deep as those nest.
nlohmann::json read_profile_json(const std::string& path) {
  const Bytes file = map_file(path);
  try {
    return nlohmann::json::parse(file.view);
  } catch (const nlohmann::json::exception& error) {
    std::string reason = onnx::why_not_fetched(file.view);
    if (file.view.starts_with("\xff\xfe") || file.view.starts_with("\xfe\xff"))
      reason = "it is in UTF-16; save it as UTF-8";
    const std::string_view detail = error.what();
    if (reason.empty()) reason = detail.substr(detail.find(' ') + 1, 200);  // after the library's own code
    fail(ErrorKind::bad_input, "{} is not a JSON list of layers: {}. {}", path, reason, kProfileRemedy);
  }
}

}  // namespace

std::string json_report(const std::vector<Verification>& verifications) {
  return serialized({{"outpace_version", release()},
                     {"passed", std::ranges::all_of(verifications, &Verification::passed)},
                     {"models", transformed(verifications, verification_json)}});
}

std::string json_report(const Benchmark& benchmark) {
  Json json;
  json["outpace_version"] = release();
  json["model"] = benchmark.model;
  json["device"] = benchmark.device;
  json["precision"] = benchmark.precision;
  json["inputs"] = transformed(benchmark.inputs, tensor_json);
  json["generated_inputs"] = benchmark.has_generated_inputs;
  json["first_call_ms"] = benchmark.first_call;
  json["compute_ms"] = distribution_json(benchmark.compute);
  json["copy_in_ms"] = distribution_json(benchmark.copy_in);
  json["copy_out_ms"] = distribution_json(benchmark.copy_out);
  json["enqueue_ms"] = distribution_json(benchmark.enqueue);
  json["latency_ms"] = distribution_json(benchmark.latency);
  json["pipelined_ms"] = distribution_json(benchmark.pipelined);
  json["throughput_qps"] = benchmark.throughput;
  json["launches"] = benchmark.summary.launches;
  json["cuts"] = transformed(benchmark.syncs, sync_json);
  json["flops"] = benchmark.flops;
  json["build_s"] = benchmark.build_seconds;
  json["kernels_compiled"] = benchmark.summary.kernels_compiled;
  json["steps_tuned"] = benchmark.summary.steps_tuned;
  json["weight_bytes"] = benchmark.summary.weight_bytes;
  json["arena_bytes"] = benchmark.summary.arena_bytes;
  json["peak_live_bytes"] = benchmark.summary.peak_live_bytes;
  json["peak_host_bytes"] = benchmark.peak_host_bytes;
  json["notes"] = benchmark.notes;
  if (const std::optional<Traffic>& traffic = benchmark.traffic) {
    json["traffic"] = {{"latency_ms", distribution_json(traffic->latency)},
                       {"first_meetings", traffic->first_meetings},
                       {"kernels_compiled", traffic->kernels_compiled},
                       {"planning_ms", traffic->planning_ms},
                       {"obstacle", text_or_null(traffic->obstacle)}};
  }
  if (!benchmark.outputs.empty()) json["outputs"] = transformed(benchmark.outputs, output_json);
  if (!benchmark.steps.empty()) json["steps"] = steps_json(benchmark.steps);
  return serialized(json);
}

FrameworkTimes parse_framework_times(std::string_view text, const std::string& origin) {
  try {
    const nlohmann::json json = nlohmann::json::parse(text);
    FrameworkTimes times{json.at("name"), json.at("ms")};
    for (const nlohmann::json& part : json.at("parts")) {
      times.parts.push_back({part.value("node", ""), part.value("module", ""), part.at("ms")});
      if (times.parts.back().ms < 0) fail(ErrorKind::bad_input, "{} has a negative time.", origin);
    }
    if (times.ms < 0) fail(ErrorKind::bad_input, "{} has a negative time.", origin);
    return times;
  } catch (const nlohmann::json::exception& error) {
    const std::string_view detail = error.what();
    fail(ErrorKind::bad_input, "{} does not hold a framework's times: {}.", origin,
         detail.substr(detail.find(' ') + 1, 200));
  }
}

std::string json_quoted(const std::string& text) {
  std::string quoted = serialized(text);
  quoted.pop_back();  // the line end
  return quoted;
}

std::string json_report(const Explanation& explanation) {
  Json json;
  json["outpace_version"] = release();
  json["report"] = explanation.benchmark ? "explain" : "trt-profile";
  json["model"] = explanation.model;
  json["device"] = explanation.device;
  json["precision"] = explanation.precision;
  json["verdict"] = explanation.verdict();
  json["ms"] = explanation.ms;
  json["serial_ms"] = explanation.serial_ms;
  json["limits"]["flops_per_s"] = explanation.limits.flops_per_second;
  json["limits"]["bytes_per_s"] = explanation.limits.bytes_per_second;
  json["limits"]["launch_s"] = explanation.limits.launch_seconds;
  if (explanation.benchmark) add_measurements(json, explanation);
  json["findings"] =
      transformed(explanation.findings, [&](const Finding& each) { return finding_json(explanation, each); });
  json["modules"] =
      transformed(time_by_module(explanation.steps, telling_depth(explanation.steps)), rollup_json);
  json["ops"] = transformed(time_by_op(explanation.steps), rollup_json);
  json["steps"] = transformed(explanation.steps,
                              [&](const TimedStep& each) { return timed_step_json(explanation, each); });
  json["unmapped"] =
      transformed(explanation.unmapped, [&](int layer) { return explanation.steps[layer].kernel; });
  return serialized(json);
}

std::string json_report(const Comparison& comparison) {
  Json json;
  json["outpace_version"] = release();
  json["report"] = "diff";
  json["verdict"] = comparison.verdict();
  json["a"] = compared_model_json(comparison.a, comparison.times.a_ms);
  json["b"] = compared_model_json(comparison.b, comparison.times.b_ms);
  json["equivalent"] = comparison.is_equivalent();
  json["interface_problem"] = text_or_null(comparison.interface_problem);
  json["outputs"] = transformed(comparison.outputs, output_json);
  json["changed_weights"] = transformed(comparison.weights, changed_weight_json);
  json["noise"] = comparison.is_noise();
  json["ratio"] = {
      {"median", comparison.times.ratio}, {"low", comparison.times.low}, {"high", comparison.times.high}};
  json["rounds"] = comparison.times.rounds;
  json["changes"] = transformed(comparison.changes, step_change_json);
  return serialized(json);
}

std::string trace_report(const Explanation& explanation) {
  Json events = Json::array();
  double now_ms = 0;
  const auto add = [&](const std::string& name, const std::string& category, double ms, Json arguments) {
    events.push_back({{"name", name},
                      {"cat", category},
                      {"ph", "X"},
                      {"tid", 1},
                      {"pid", 1},
                      {"ts", now_ms * 1e3},
                      {"dur", ms * 1e3},
                      {"args", std::move(arguments)}});
    now_ms += ms;
  };
  const std::optional<Benchmark>& benchmark = explanation.benchmark;
  if (benchmark && benchmark->copy_in.median > 0)
    add("copy in", "transfer", benchmark->copy_in.median, Json::object());
  for (const TimedStep& step : explanation.steps)
    add(benchmark ? step.name : step.kernel, step.kind, step.ms, timed_step_json(explanation, step));
  if (benchmark && benchmark->copy_out.median > 0)
    add("copy out", "transfer", benchmark->copy_out.median, Json::object());
  return serialized({{"traceEvents", std::move(events)}});
}

std::vector<ProfiledLayer> read_trt_profile(const std::string& path) {
  constexpr double kLongestMs = 1e12;  // so that sums stay finite
  const nlohmann::json json = read_profile_json(path);
  if (!json.is_array())
    fail(ErrorKind::bad_input, "{} is not a JSON list of layers. {}", path, kProfileRemedy);
  std::vector<ProfiledLayer> layers;
  for (const nlohmann::json& entry : json) {
    if (entry.contains("count")) continue;
    const auto name = entry.find("name");
    const auto time = entry.find(entry.contains("medianMs") ? "medianMs" : "averageMs");
    if (name == entry.end() || !name->is_string() || time == entry.end() || !time->is_number() ||
        time->get<double>() < 0 || time->get<double>() > kLongestMs) {
      fail(ErrorKind::bad_input, "layer {} of {} lacks a name or a time in averageMs. {}", layers.size(),
           path, kProfileRemedy);
    }
    layers.push_back({name->get<std::string>(), time->get<double>()});
  }
  if (layers.empty()) fail(ErrorKind::bad_input, "{} holds no layers. {}", path, kProfileRemedy);
  return layers;
}

}  // namespace outpace
