// The JSON that explain and diff read and write.

#include "base/error.h"
#include "engine/release.h"
#include "onnx/format/foreign_file.h"
#include "report/explain/reports.h"
#include "report/explain/trt_profile.h"
#include "report/json_values.h"

namespace outpace {
namespace {

constexpr const char* kProfileRemedy = "Write it with trtexec --exportProfile=FILE --separateProfileRun.";

Json node_names_json(const Explanation& explanation, const std::vector<int>& nodes) {
  return array_of(nodes, [&](int node) { return explanation.nodes[node].name; });
}

Json timed_step_json(const Explanation& explanation, const TimedStep& step) {
  Json json;
  json["name"] = step.name;
  json["op"] = step.op;
  json["module"] = step.module;
  json["nodes"] = node_names_json(explanation, step.nodes);
  json["kind"] = step.kind;
  json["kernel"] = step.kernel;
  json["precision"] = step.precision;
  json["shapes"] = step.shapes;
  json["ms"] = step.ms;
  json["percent"] = explanation.percent(step.ms);
  json["flops"] = step.flops;
  json["bytes"] = step.bytes;
  json["limit_ms"] = step.limit_ms;
  json["bound"] = name_of(step.bound);
  return json;
}

Json finding_json(const Explanation& explanation, const Finding& finding) {
  Json json;
  json["kind"] = finding.kind;
  json["ms"] = finding.ms;
  json["text"] = finding.text;
  json["remedy"] = finding.remedy;
  json["nodes"] = node_names_json(explanation, finding.nodes);
  json["steps"] = finding.steps;
  return json;
}

Json rollup_json(const Rollup& rollup) {
  Json json;
  json["name"] = rollup.name;
  json["ms"] = rollup.ms;
  json["steps"] = rollup.steps;
  return json;
}

void add_measurements(Json& json, const Explanation& explanation) {
  const Benchmark& benchmark = *explanation.benchmark;
  json["inputs"] = array_of(benchmark.inputs, tensor_json);
  json["launches"] = benchmark.summary.launches;
  json["cuts"] = array_of(benchmark.syncs, sync_json);
  json["compute_ms"] = distribution_json(benchmark.compute);
  json["copy_in_ms"] = distribution_json(benchmark.copy_in);
  json["copy_out_ms"] = distribution_json(benchmark.copy_out);
  json["latency_ms"] = distribution_json(benchmark.latency);
  Json& rewrites = json["rewrites"] = Json::object();
  for (const auto& [rule, count] : explanation.rewrites) rewrites[rule] = count;
  if (!explanation.unoptimized) return;
  json["unoptimized"]["ms"] = explanation.unoptimized->ms;
  json["unoptimized"]["steps"] = explanation.unoptimized->steps;
}

Json compared_model_json(const ComparedModel& model, double ms) {
  Json json;
  json["model"] = model.name;
  json["device"] = model.device;
  json["precision"] = model.precision;
  json["ms"] = ms;
  json["steps"] = model.steps.size();
  return json;
}

Json changed_weight_json(const ChangedWeight& weight) {
  Json json;
  json["name"] = weight.name;
  json["relative_l2_change"] = weight.relative_l2;
  json["nodes"] = weight.readers;
  return json;
}

Json step_change_json(const StepChange& change) {
  Json json;
  json["module"] = change.module;
  json["op"] = change.op;
  json["node"] = change.node;
  json["a_steps"] = change.a_steps;
  json["b_steps"] = change.b_steps;
  json["a_ms"] = change.a_ms;
  json["b_ms"] = change.b_ms;
  return json;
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
      array_of(explanation.findings, [&](const Finding& each) { return finding_json(explanation, each); });
  json["modules"] =
      array_of(time_by_module(explanation.steps, telling_depth(explanation.steps)), rollup_json);
  json["ops"] = array_of(time_by_op(explanation.steps), rollup_json);
  json["steps"] =
      array_of(explanation.steps, [&](const TimedStep& each) { return timed_step_json(explanation, each); });
  json["unmapped"] =
      array_of(explanation.unmapped, [&](int layer) { return explanation.steps[layer].kernel; });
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
  json["outputs"] = array_of(comparison.outputs, output_json);
  json["changed_weights"] = array_of(comparison.weights, changed_weight_json);
  json["noise"] = comparison.is_noise();
  json["ratio"]["median"] = comparison.times.ratio;
  json["ratio"]["low"] = comparison.times.low;
  json["ratio"]["high"] = comparison.times.high;
  json["rounds"] = comparison.times.rounds;
  json["changes"] = array_of(comparison.changes, step_change_json);
  return serialized(json);
}

std::string trace_report(const Explanation& explanation) {
  Json events = Json::array();
  double now_ms = 0;
  const auto add = [&](const std::string& name, const std::string& category, double ms, Json arguments) {
    Json event;
    event["name"] = name;
    event["cat"] = category;
    event["ph"] = "X";
    event["pid"] = event["tid"] = 1;
    event["ts"] = now_ms * 1e3;
    event["dur"] = ms * 1e3;
    event["args"] = std::move(arguments);
    events.push_back(std::move(event));
    now_ms += ms;
  };
  const std::optional<Benchmark>& benchmark = explanation.benchmark;
  if (benchmark && benchmark->copy_in.median > 0)
    add("copy in", "transfer", benchmark->copy_in.median, Json::object());
  for (const TimedStep& step : explanation.steps)
    add(benchmark ? step.name : step.kernel, step.kind, step.ms, timed_step_json(explanation, step));
  if (benchmark && benchmark->copy_out.median > 0)
    add("copy out", "transfer", benchmark->copy_out.median, Json::object());
  Json json;
  json["traceEvents"] = std::move(events);
  return serialized(json);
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
