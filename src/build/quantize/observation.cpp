#include "build/quantize/observation.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "base/compare.h"
#include "build/quantize/graph_writer.h"
#include "engine/execution_context.h"

namespace outpace {
namespace {

// Enough for the shape of a distribution. Its ends come from the extremes.
constexpr double kChosenElements = 1 << 18, kFewestRows = 256;
constexpr int kProbesOfATensor = 4;

int64_t channels_of(const LayerGroup& group) { return group.of_products ? group.layers[0].depth() : 1; }

void append(const Tensor& tensor, std::vector<float>& values) {
  values.insert(values.end(), tensor.data<float>(), tensor.data<float>() + tensor.size());
}

// Bounds the memory of the extremes, however many samples there are.
void keep_farthest(GroupValues& values) {
  constexpr int64_t kKeptAtEachEnd = 2048;
  std::vector<float>& all = values.extremes;
  if (!values.is_finite) return all.clear();
  if (values.channels == 1) {
    if (all.size() <= 2 * kKeptAtEachEnd) return;
    std::ranges::nth_element(all, all.begin() + kKeptAtEachEnd);
    std::nth_element(all.begin() + kKeptAtEachEnd, all.end() - kKeptAtEachEnd, all.end());
    all.erase(all.begin() + kKeptAtEachEnd, all.end() - kKeptAtEachEnd);
    return;
  }
  const auto pair = static_cast<size_t>(2 * values.channels);
  for (size_t i = pair; i < all.size(); ++i)
    all[i % pair] =
        i % pair < values.channels ? std::min(all[i % pair], all[i]) : std::max(all[i % pair], all[i]);
  all.resize(std::min(all.size(), pair));
}

// The model with other outputs: the size of each layer's result, and then for each source of each group its
// size, some of its rows, and its least and greatest elements by channel.
onnx::Source probed(const onnx::Source& source, const std::vector<Layer>& layers,
                    const std::vector<LayerGroup>& groups, double runs) {
  constexpr int64_t kAxesAsInputs = 18;
  GraphWriter writer(source);
  for (const onnx::SourceNode& node : source.graph.nodes) writer.keep(node);
  writer.source().graph.outputs.clear();
  const auto show = [&](std::string name) { writer.source().graph.outputs.push_back({std::move(name)}); };
  const auto reduced = [&](const char* op_type, const std::string& x, int64_t axis) {
    return source.opsets.at("") >= kAxesAsInputs ? writer.add(op_type, {x, writer.integers({axis})})
                                                 : writer.add(op_type, {x}, {{"axes", Shape{axis}}});
  };
  for (const Layer& layer : layers) show(writer.add("Size", {source.graph.nodes[layer.node].outputs[0]}));
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (const LayerGroup& group : groups) {
    const int64_t channels = channels_of(group);
    const double rows = std::max(kChosenElements / static_cast<double>(channels), kFewestRows);
    Shape picks(static_cast<size_t>(std::ceil(rows / runs / static_cast<double>(group.sources.size()))));
    for (const std::string& name : group.sources) {
      std::ranges::generate(picks, [&] { return random() >> 1; });
      const std::string x = writer.cast(name, DType::f32), size = writer.add("Size", {x});
      const std::string matrix = writer.add("Reshape", {x, writer.integers({-1, channels})});
      // A row of zeros gives an empty tensor something to pick.
      const std::string filled =
          writer.add("Concat", {matrix, writer.constant("zeros", Tensor::zeros(DType::f32, {1, channels}))},
                     {{"axis", int64_t{0}}});
      const std::string count =
          writer.add("Max", {writer.add("Div", {size, writer.integers({channels})}), writer.integers({1})});
      show(size);
      show(writer.add("Gather", {filled, writer.add("Mod", {writer.integers(picks), count})}));
      const std::string planes =
          group.of_products ? matrix : writer.add("Reshape", {x, writer.integers({0, 0, -1})});
      for (const char* op_type : {"ReduceMin", "ReduceMax"})
        show(reduced(op_type, planes, group.of_products ? 0 : 2));
    }
  }
  return std::move(writer).finish();
}

}  // namespace

Observation observe(const onnx::Source& source, const std::vector<Layer>& layers,
                    const std::vector<LayerGroup>& groups, std::span<const Sample> samples,
                    EngineOptions options) {
  options.precision.reset();                  // the default has float32's range
  options.disabled.insert({"wgmma", "mma"});  // those kernels take longer to compile than they would save
  options.shapes.clear();                     // so that the many small steps share a few dynamic kernels
  const Progress progress = options.progress;
  const auto runs = static_cast<double>(samples.size());
  ExecutionContext context(
      std::make_shared<const Engine>(ModelFile{probed(source, layers, groups, runs)}, std::move(options)),
      OnFault::fail, Draws::fixed);
  Observation seen;
  for (const LayerGroup& group : groups) seen.groups.push_back({channels_of(group)});
  for (const Sample& sample : samples) {
    if (progress)
      progress("calibrating", static_cast<int>(&sample - samples.data()), static_cast<int>(samples.size()));
    const std::vector<NamedTensor> outputs = context.run(sample);
    auto next = outputs.begin();
    std::map<int, double> results;
    for (const Layer& layer : layers) {
      results[layer.node] = (next++)->tensor.real_at(0) / static_cast<double>(layer.filters()) / runs;
      seen.flops += 2 * results[layer.node] * static_cast<double>(layer.weights.size());
    }
    for (size_t index = 0; index < groups.size(); ++index) {
      GroupValues& values = seen.groups[index];
      for (const Layer& layer : groups[index].layers) {
        values.results = std::max(values.results, results[layer.node] * runs);
        values.flops += 2 * results[layer.node] * static_cast<double>(layer.weights.size());
      }
      for (size_t count = groups[index].sources.size(); count > 0; --count, next += kProbesOfATensor) {
        const double size = next[0].tensor.real_at(0);
        if (size == 0) continue;
        values.all_rows += size / static_cast<double>(values.channels);
        append(next[1].tensor, values.rows);
        append(next[2].tensor, values.extremes);
        append(next[3].tensor, values.extremes);
        values.is_finite = values.is_finite && is_finite(next[2].tensor) && is_finite(next[3].tensor);
      }
      keep_farthest(values);
    }
  }
  return seen;
}

}  // namespace outpace
