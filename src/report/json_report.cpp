#include "report/json_report.h"

#include <algorithm>
#include <functional>

#include "engine/release.h"
#include "report/json_values.h"

namespace outpace {

std::string serialized(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json text_or_null(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json sync_json(const HostSync& sync) {
  Json json;
  json["node"] = sync.origin.name;
  json["op"] = sync.origin.op_type;
  json["reason"] = sync.reason;
  json["next_step"] = sync.next_step;
  return json;
}

Json tensor_json(const TensorInfo& tensor) {
  Json json;
  json["name"] = tensor.name;
  json["dtype"] = name_of(tensor.dtype);
  json["shape"] = tensor.shape;
  return json;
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
  Json json;
  json["min"] = distribution.min;
  json["median"] = distribution.median;
  json["mean"] = distribution.mean;
  json["p90"] = distribution.p90;
  json["p99"] = distribution.p99;
  json["max"] = distribution.max;
  json["samples"] = distribution.samples;
  return json;
}

namespace {

Json data_set_json(const DataSetCheck& data_set) {
  Json json;
  json["name"] = data_set.name;
  json["expected_from"] = text_or_null(data_set.expected_from);
  json["passed"] = all_passed(data_set.outputs);
  json["outputs"] = array_of(data_set.outputs, output_json);
  return json;
}

Json diagnosis_json(const Diagnosis& diagnosis) {
  Json json;
  json["cause"] = cause_name(diagnosis.cause);
  json["text"] = diagnosis.text;
  json["node"] = text_or_null(diagnosis.node);
  json["op_type"] = text_or_null(diagnosis.op_type);
  json["tactic"] = text_or_null(diagnosis.tactic);
  json["optimizations"] = diagnosis.optimizations;
  return json;
}

Json verification_json(const Verification& verification) {
  Json json;
  json["model"] = verification.model;
  json["device"] = text_or_null(verification.device);
  json["precision"] = text_or_null(verification.precision);
  json["passed"] = verification.passed();
  json["error"] = text_or_null(verification.error ? verification.error->what() : "");
  json["notes"] = verification.notes;
  json["data_sets"] = array_of(verification.data_sets, data_set_json);
  json["diagnosis"] = verification.diagnosis ? diagnosis_json(*verification.diagnosis) : Json();
  return json;
}

Json steps_json(const std::vector<StepProfile>& steps) {
  Json array = Json::array();
  for (const StepProfile& step : steps) {
    Json json;
    json["index"] = array.size();
    json["kind"] = name_of(step.kind);
    json["tactic"] = step.tactic;
    json["time_us"] = step.microseconds;
    json["flops"] = step.flops;
    json["bytes"] = step.bytes;
    json["tflops_per_s"] = step.tflops_per_second();
    json["gb_per_s"] = step.gigabytes_per_second();
    json["operand_shapes"] = step.operand_shapes;
    json["result_shape"] = step.result_shape;
    json["reduced_shape"] = step.reduced_shape;
    json["origins"] = step.origins;
    array.push_back(std::move(json));
  }
  return array;
}

void add_times(const Benchmark& benchmark, Json& json) {
  json["first_call_ms"] = benchmark.first_call;
  json["compute_ms"] = distribution_json(benchmark.compute);
  json["copy_in_ms"] = distribution_json(benchmark.copy_in);
  json["copy_out_ms"] = distribution_json(benchmark.copy_out);
  json["enqueue_ms"] = distribution_json(benchmark.enqueue);
  json["latency_ms"] = distribution_json(benchmark.latency);
  json["pipelined_ms"] = distribution_json(benchmark.pipelined);
  json["throughput_qps"] = benchmark.throughput;
}

void add_costs(const Benchmark& benchmark, Json& json) {
  json["launches"] = benchmark.summary.launches;
  json["cuts"] = array_of(benchmark.syncs, sync_json);
  json["flops"] = benchmark.flops;
  json["build_s"] = benchmark.build_seconds;
  json["kernels_compiled"] = benchmark.summary.kernels_compiled;
  json["steps_tuned"] = benchmark.summary.steps_tuned;
  json["weight_bytes"] = benchmark.summary.weight_bytes;
  json["arena_bytes"] = benchmark.summary.arena_bytes;
  json["peak_live_bytes"] = benchmark.summary.peak_live_bytes;
  json["peak_host_bytes"] = benchmark.peak_host_bytes;
}

}  // namespace

std::string json_report(const std::vector<Verification>& verifications) {
  Json json;
  json["outpace_version"] = release();
  json["passed"] =
      std::all_of(verifications.begin(), verifications.end(), std::mem_fn(&Verification::passed));
  json["models"] = array_of(verifications, verification_json);
  return serialized(json);
}

std::string json_report(const Benchmark& benchmark) {
  Json json;
  json["outpace_version"] = release();
  json["model"] = benchmark.model;
  json["device"] = benchmark.device;
  json["precision"] = benchmark.precision;
  json["inputs"] = array_of(benchmark.inputs, tensor_json);
  add_times(benchmark, json);
  add_costs(benchmark, json);
  json["notes"] = benchmark.notes;
  if (!benchmark.outputs.empty()) json["outputs"] = array_of(benchmark.outputs, output_json);
  if (!benchmark.steps.empty()) json["steps"] = steps_json(benchmark.steps);
  return serialized(json);
}

std::string json_quoted(const std::string& text) {
  std::string quoted = serialized(text);
  quoted.pop_back();  // the line end
  return quoted;
}

}  // namespace outpace
