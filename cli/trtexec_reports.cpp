#include "trtexec_reports.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "base/statistics.h"
#include "report/reports.h"

namespace outpace::cli::trtexec {
namespace {

constexpr double kEnqueueBoundShare = 0.8, kUnstableVariation = 0.025;
constexpr size_t kMostTraceLines = 1000;

std::vector<double> sorted_column(const Trace& trace, double Query::*field) {
  std::vector<double> samples = transformed(trace.queries, field);
  std::ranges::sort(samples);
  return samples;
}

Distribution spread_of(const Trace& trace, double Query::*field) {
  return distribution_of(sorted_column(trace, field));
}

std::string summary_row(std::string_view label, const Trace& trace, double Query::*field,
                        const std::vector<double>& percentiles) {
  const std::vector<double> sorted = sorted_column(trace, field);
  const Distribution spread = distribution_of(sorted);
  std::string row = fmt::format("{}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms", label,
                                spread.min, spread.max, spread.mean, spread.median);
  for (const double percent : percentiles) {
    const auto above = static_cast<int>((100 - percent) * spread.samples / 100);
    row += fmt::format(", percentile({:g}%) = {:g} ms", percent,
                       sorted[std::max(spread.samples - 1 - above, 0)]);
  }
  return row;
}

// One node may become several steps, so a name that was used before gets the step's index.
Lines layer_names(const Plan& plan) {
  Lines names;
  std::set<std::string> used;
  for (const Step& step : plan.steps) {
    const Lines origins = transformed(step.origins, [&](int origin) { return plan.origins[origin].name; });
    const std::string name = origins.empty() ? std::string(name_of(step.kind)) : joined(origins, " + ");
    names.push_back(used.insert(name).second ? name : fmt::format("{} (step {})", name, names.size()));
  }
  return names;
}

std::string json_array(const Lines& items) { return "[\n  " + joined(items, ",\n  ") + "\n]\n"; }

std::string elements_text(const Tensor& tensor, std::string_view separator, bool is_json) {
  std::string text;
  for (int64_t index = 0; index < tensor.size(); ++index) {
    if (index > 0) text += separator;
    const Scalar value = tensor.get(index);
    if (!is_float(tensor.dtype())) {
      text += tensor.dtype() == DType::u64 ? std::to_string(static_cast<uint64_t>(value.integer))
                                           : std::to_string(value.integer);
    } else if (is_json && !std::isfinite(value.real)) {
      text += "null";
    } else {
      text += tensor.dtype() == DType::f64 ? fmt::format("{}", value.real)
                                           : fmt::format("{}", static_cast<float>(value.real));
    }
  }
  return text;
}

// A buffer between steps has no one shape, so its dimensions are its number of elements.
// As TensorRT names the types that it has.
std::string_view layer_type_name(DType dtype) {
  static const std::map<DType, std::string_view> kNames = {
      {DType::f32, "Float"}, {DType::f16, "Half"},  {DType::bf16, "BFloat16"}, {DType::i8, "Int8"},
      {DType::u8, "UInt8"},  {DType::i32, "Int32"}, {DType::i64, "Int64"},     {DType::boolean, "Bool"}};
  return kNames.contains(dtype) ? kNames.at(dtype) : name_of(dtype);
}

std::string buffers_json(const Plan& plan, const std::vector<BufferId>& ids) {
  Lines tensors;
  for (const BufferId id : ids) {
    const Buffer& buffer = plan.buffers[id];
    if (buffer.space == Space::constant) continue;
    const TensorInfo info = buffer.port < 0
                                ? TensorInfo{fmt::format("buffer {}", id), buffer.dtype, {buffer.elements}}
                                : (buffer.space == Space::input ? plan.inputs : plan.outputs)[buffer.port];
    tensors.push_back(fmt::format(R"({{"Name": {}, "Dimensions": [{}], "Format/Datatype": "{}"}})",
                                  json_quoted(info.name), fmt::join(info.shape, ", "),
                                  layer_type_name(info.dtype)));
  }
  return "[" + joined(tensors) + "]";
}

}  // namespace

Lines trace_lines(const Trace& trace, int queries_per_line) {
  Lines lines = {"=== Trace details ===", fmt::format("Trace averages of {} runs:", queries_per_line)};
  const size_t groups = trace.queries.size() / queries_per_line;
  for (size_t group = 0; group < std::min(groups, kMostTraceLines); ++group) {
    const auto first = trace.queries.begin() + static_cast<int64_t>(group) * queries_per_line;
    const Trace part{{first, first + queries_per_line}};
    lines.push_back(
        fmt::format("Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms (enqueue {:g} ms)",
                    queries_per_line, spread_of(part, &Query::compute).mean,
                    spread_of(part, &Query::latency).mean, spread_of(part, &Query::enqueue).mean));
  }
  if (groups > kMostTraceLines) lines.emplace_back("The rest is left out; --exportTimes writes every query.");
  return lines;
}

Lines summary_lines(const Trace& trace, const std::vector<double>& percentiles) {
  const auto count = static_cast<double>(trace.queries.size());
  return {
      "=== Performance summary ===",
      fmt::format("Throughput: {:g} qps", count / trace.wall_seconds),
      summary_row("Latency", trace, &Query::latency, percentiles),
      summary_row("Enqueue Time", trace, &Query::enqueue, percentiles),
      summary_row("H2D Latency", trace, &Query::copy_in, percentiles),
      summary_row("GPU Compute Time", trace, &Query::compute, percentiles),
      summary_row("D2H Latency", trace, &Query::copy_out, percentiles),
      fmt::format("Total Host Walltime: {:g} s", trace.wall_seconds),
      fmt::format("Total GPU Compute Time: {:g} s", spread_of(trace, &Query::compute).mean * count / 1e3)};
}

Lines warning_lines(const Trace& trace) {
  Lines lines;
  const Distribution compute = spread_of(trace, &Query::compute);
  if (spread_of(trace, &Query::enqueue).median > kEnqueueBoundShare * compute.median) {
    lines.emplace_back(
        "* Throughput may be bound by Enqueue Time. A larger batch would use the device better.");
  }
  for (const auto& [label, field] : {std::pair("H2D", &Query::copy_in), std::pair("D2H", &Query::copy_out)}) {
    if (spread_of(trace, field).median < compute.median) continue;
    lines.push_back(
        fmt::format("* Throughput may be bound by {} copies. --noDataTransfers leaves them out.", label));
  }
  double squares = 0;
  for (const Query& query : trace.queries) squares += std::pow(query.compute - compute.mean, 2);
  if (const double variation = std::sqrt(squares / compute.samples) / compute.mean;
      variation > kUnstableVariation) {
    lines.push_back(fmt::format("* GPU compute time is unstable, with coefficient of variance = {:g}%.",
                                100 * variation));
  }
  return lines;
}

Lines profile_lines(const Plan& plan, const LayerProfile& profile) {
  Lines lines = {fmt::format("=== Profile ({} iterations ) ===", profile.runs),
                 "   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer"};
  Lines names = layer_names(plan);
  names.emplace_back("Total");
  LayerTime total;
  for (size_t index = 0; index < names.size(); ++index) {
    const LayerTime layer = index < profile.layers.size() ? profile.layers[index] : total;
    lines.push_back(fmt::format("{:11.2f}  {:11.4f}  {:11.4f}  {:8.1f}   {}", layer.average * profile.runs,
                                layer.average, layer.median, layer.percentage, names[index]));
    total = {total.average + layer.average, total.median + layer.median, total.percentage + layer.percentage};
  }
  return lines;
}

Lines layer_lines(const RecordedRun& run) {
  const Plan& plan = run.plan();
  Lines lines = {"Layer Information:"};
  const Lines names = layer_names(plan);
  for (size_t index = 0; index < names.size(); ++index) {
    lines.push_back(fmt::format("Name: {}, LayerType: {}, TacticName: {}", names[index],
                                name_of(plan.steps[index].kind), run.summary().tactics[index]));
  }
  return lines;
}

Lines output_lines(const Plan& plan, const std::vector<Tensor>& outputs) {
  Lines lines = {"Output Tensors:"};
  for (size_t index = 0; index < outputs.size(); ++index) {
    lines.push_back(fmt::format("{}: ({})", plan.outputs[index].name, to_string(outputs[index].shape())));
    lines.push_back(elements_text(outputs[index], " ", false));
  }
  return lines;
}

std::string times_json(const Trace& trace) {
  Lines items;
  for (const Query& query : trace.queries) {
    const double copied = query.start + query.copy_in, computed = copied + query.compute;
    items.push_back(fmt::format(
        R"({{"startEnqMs": {0}, "endEnqMs": {1}, "startH2dMs": {0}, "endH2dMs": {2}, "startComputeMs": {2}, )"
        R"("endComputeMs": {3}, "startD2hMs": {3}, "endD2hMs": {4}, "h2dMs": {5}, "computeMs": {6}, )"
        R"("d2hMs": {7}, "latencyMs": {8}}})",
        query.start, query.start + query.enqueue, copied, computed, computed + query.copy_out, query.copy_in,
        query.compute, query.copy_out, query.latency));
  }
  return json_array(items);
}

std::string profile_json(const Plan& plan, const LayerProfile& profile) {
  Lines items = {fmt::format(R"({{"count": {}}})", profile.runs)};
  const Lines names = layer_names(plan);
  for (size_t index = 0; index < names.size(); ++index) {
    const LayerTime& layer = profile.layers[index];
    items.push_back(
        fmt::format(R"({{"name": {}, "timeMs": {}, "averageMs": {}, "medianMs": {}, "percentage": {}}})",
                    json_quoted(names[index]), layer.average * profile.runs, layer.average, layer.median,
                    layer.percentage));
  }
  return json_array(items);
}

std::string layers_json(const RecordedRun& run) {
  const Plan& plan = run.plan();
  const Lines names = layer_names(plan);
  Lines layers, bindings;
  for (size_t index = 0; index < names.size(); ++index) {
    const Step& step = plan.steps[index];
    const Lines origins = transformed(
        step.origins, [&](int origin) { return "[ONNX Layer: " + plan.origins[origin].name + "]"; });
    layers.push_back(fmt::format(
        R"({{"Name": {}, "LayerType": "{}", "Inputs": {}, "Outputs": {}, "TacticName": {}, "Metadata": {}}})",
        json_quoted(names[index]), name_of(step.kind), buffers_json(plan, step.reads),
        buffers_json(plan, step.writes), json_quoted(run.summary().tactics[index]),
        json_quoted(joined(origins, "\x1f"))));
  }
  for (const auto* ports : {&plan.inputs, &plan.outputs}) {
    for (const TensorInfo& port : *ports) bindings.push_back(json_quoted(port.name));
  }
  return fmt::format("{{\"Layers\": {}, \"Bindings\": [{}]}}\n", json_array(layers), joined(bindings));
}

std::string outputs_json(const Plan& plan, const std::vector<Tensor>& outputs) {
  Lines items;
  for (size_t index = 0; index < outputs.size(); ++index) {
    items.push_back(fmt::format(R"({{"name": {}, "dimensions": "{}", "values": [{}]}})",
                                json_quoted(plan.outputs[index].name), to_string(outputs[index].shape()),
                                elements_text(outputs[index], ", ", true)));
  }
  return json_array(items);
}

}  // namespace outpace::cli::trtexec
