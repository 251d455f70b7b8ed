#include "build/quantize/calibration.h"

#include <algorithm>
#include <numeric>

#include "base/parallel.h"
#include "base/ranges.h"
#include "base/spelling.h"
#include "build/quantize/output_error.h"
#include "build/quantize/qdq_writer.h"
#include "build/trials.h"
#include "engine/execution_context.h"
#include "passes/siblings.h"
#include "simplify/simplify.h"

namespace outpace {
namespace {

constexpr size_t kHeldOutEvery = 4, kFirstHeldOut = 1;

// Samples often come in order, so those that are held out are spread over them. A few large ones show the
// error as well as many small ones.
size_t held_out_every(size_t samples, int64_t elements_of_each) {
  constexpr int64_t kEnoughElements = 1 << 25, kFewest = 4;
  return std::max<size_t>(kHeldOutEvery, samples / std::max(kEnoughElements / elements_of_each, kFewest));
}

// At least one.
int64_t elements_in(std::span<const NamedTensor> tensors) {
  int64_t elements = 0;
  for (const NamedTensor& each : tensors) elements += each.tensor.size();
  return std::max<int64_t>(elements, 1);
}

// One sample of a model with an open batch axis stands for several.
std::vector<Sample> split_batch(const Sample& sample, const Signature& signature) {
  const std::vector<Tensor> bound = signature.bind(sample);
  const int64_t rows = bound.empty() || bound[0].shape().empty() ? 0 : bound[0].shape()[0];
  for (size_t i = 0; i < bound.size(); ++i) {
    const auto& dims = signature.inputs()[i].dims;
    if (!dims || dims->size() < 2 || dims->front().is_fixed() || bound[i].shape()[0] != rows) return {sample};
  }
  constexpr int64_t kMostRows = 16;
  const int64_t batch = std::clamp<int64_t>(rows / kHeldOutEvery, 1, kMostRows);
  std::vector<Sample> parts;
  for (int64_t first = 0; first < rows; first += batch) {
    Sample& part = parts.emplace_back(signature.bind_overrides(sample));
    for (const Tensor& tensor : bound) {
      Shape shape = tensor.shape();
      const Shape strides = row_major_strides(shape);
      shape[0] = std::min(batch, rows - first);
      part.push_back({"", tensor.gathered(shape, strides, first * strides[0])});
    }
  }
  return parts;
}

using Groups = std::vector<const QuantizedGroup*>;
using Outputs = std::vector<std::vector<NamedTensor>>;  // of each sample

class Calibration {
 public:
  Calibration(const onnx::Source& source, EngineOptions options, std::vector<Sample> samples)
      : options_(std::move(options)), type_(options_.quantization.value()), calibrating_(std::move(samples)) {
    announce("simplifying");
    model_ = onnx::simplify_model(source, {"gemm"}).source;
    Selections selections = selections_in(model_);
    judged_ = with_more_outputs(model_, selections.candidates);
    chosen_ = std::move(selections.consequences);
    options_.tune = false;
    options_.ranges.clear();
    const Signature signature(model_);
    const InputShapes shapes = signature.shapes_of(signature.bind(calibrating_[kFirstHeldOut]));
    std::erase_if(options_.shapes, [&](const InputShapes& declared) { return declared != shapes; });
    layers_ = layers_in(model_, options_.float32);
    options_.float32.pinned = surviving(options_.float32.pinned);
    groups_ = groups_in(model_, layers_, type_);
  }

  Calibrated run() && {
    if (groups_.empty())
      return {model_, options_.float32, {fmt::format("no layer of the model suits {}.", name_of(type_))}};
    hold_out_samples();
    seen_ = observe(model_, layers_, groups_, calibrating_, options_);
    Groups kept = quantize_groups();
    const Groups gaining = kept;
    const OutputError error = keep_within_limit(kept);
    if (std::ranges::all_of(kept, [](const QuantizedGroup* each) { return each->weights.empty(); }))
      kept.clear();
    return {with_quantizers(model_, kept, type_), options_.float32, report(kept, gaining, error),
            !kept.empty()};
  }

 private:
  // One engine for every subset of some groups: an input for each says whether it is quantized.
  struct Switchable {
    std::vector<std::string> switches;
    ExecutionContext context;
  };

  void announce(std::string_view phase, size_t done = 0, size_t total = 1) const {
    if (options_.progress) options_.progress(phase, static_cast<int>(done), static_cast<int>(total));
  }

  // Simplifying removes some nodes, such as batch norms.
  std::set<std::string> surviving(std::set<std::string> pins) const {
    std::erase_if(pins, [&](const std::string& pattern) {
      return std::ranges::none_of(model_.graph.nodes, [&](const onnx::SourceNode& node) {
        return std::ranges::any_of(names_within(node),
                                   [&](const std::string& name) { return matches_node(pattern, name); });
      });
    });
    return pins;
  }

  double flops_of(const QuantizedGroup* each) const {
    return seen_.groups[each->group - groups_.data()].flops;
  }

  // A few rows of a small share, as in a classifier's head or a gate, take the time of a launch at any
  // precision.
  Groups quantize_groups() {
    constexpr double kFewRows = 64, kSmallShare = 0.002;
    quantized_.resize(groups_.size());
    parallel_for(std::ssize(groups_), [&](int64_t index) {
      const GroupValues& values = seen_.groups[index];
      const bool has_layers = !groups_[index].layers.empty();
      if (!values.is_finite || values.rows.empty() ||
          (has_layers && values.results <= kFewRows && values.flops < kSmallShare * seen_.flops))
        return;
      QuantizedGroup& each =
          quantized_[index] = {&groups_[index], choose_range(groups_[index], values, type_)};
      for (const Layer& layer : each.group->layers)
        each.weights.push_back(quantize_weights(layer, each.range.smoothing, type_));
    });
    Groups all;
    for (const QuantizedGroup& each : quantized_) {
      if (each.group != nullptr) all.push_back(&each);
    }
    return all;
  }

  static ExecutionContext context_for(const onnx::Source& source, const EngineOptions& options) {
    return ExecutionContext(std::make_shared<const Engine>(ModelFile{source}, options), OnFault::ignore,
                            Draws::fixed);
  }

  Switchable switchable_for(const Groups& groups) const {
    const onnx::Source source = with_switches(judged_, groups, type_);
    // Merged layers with a switch for each make an epilogue that takes longer to compile than all the rest.
    EngineOptions options = options_;
    options.disabled.emplace(passes::kMergeSiblings);
    return {transformed(std::span(source.graph.inputs).last(groups.size()),
                        [](const auto& input) { return input.name; }),
            context_for(source, options)};
  }

  // They are thinned as for so many `runs` in all.
  static Outputs outputs_of(ExecutionContext& context, std::span<const Sample> samples, size_t runs,
                            const Sample& switches = {}) {
    return transformed(samples, [&](Sample sample) {
      sample.insert(sample.end(), switches.begin(), switches.end());
      return thinned(context.run(sample), static_cast<int64_t>(runs));
    });
  }

  static Outputs outputs_of(Switchable& model, std::span<const Sample> samples, size_t runs,
                            std::span<const size_t> quantized) {
    Sample switches;
    for (size_t index = 0; index < model.switches.size(); ++index) {
      const auto is_on = static_cast<double>(std::ranges::count(quantized, index));
      switches.push_back({model.switches[index], Tensor::of(DType::boolean, {}, {is_on})});
    }
    return outputs_of(model.context, samples, runs, switches);
  }

  // Also finds their outputs in float32.
  void hold_out_samples() {
    EngineOptions options = options_;
    options.precision = Precision::fp32;
    options.shapes.clear();  // so that it shares dynamic kernels with the observation
    ExecutionContext context(std::make_shared<const Engine>(ModelFile{judged_}, options), OnFault::fail,
                             Draws::fixed);
    std::vector<Sample> all = std::exchange(calibrating_, {});
    const Sample& first = all[kFirstHeldOut];
    const size_t every = held_out_every(all.size(), elements_in(first) + elements_in(context.run(first)));
    for (size_t i = 0; i < all.size(); ++i)
      (i % every == kFirstHeldOut ? held_out_ : calibrating_).push_back(std::move(all[i]));
    expected_ = outputs_of(context, held_out_, held_out_.size());
  }

  OutputError error_with(const Groups& groups) const {
    announce("checking");
    ExecutionContext context = context_for(with_quantizers(judged_, groups, type_), options_);
    return output_error(outputs_of(context, held_out_, held_out_.size()), expected_, chosen_);
  }

  double error_with(Switchable& model, std::span<const size_t> quantized) const {
    return output_error(outputs_of(model, held_out_, held_out_.size(), quantized), expected_, chosen_).size;
  }

  // Whether 16 bits were at fault, and not only 8.
  bool promote_wide_part(Switchable& model) {
    if (options_.precision == Precision::fp32 || error_with(model, {}) <= options_.max_error / 4)
      return false;
    const Promotions before = options_.float32.promoted;
    options_.float32.promoted =
        build_and_check({model_}, options_, {held_out_.front()}).engine->options().float32.promoted;
    return options_.float32.promoted != before;
  }

  // As many as either device gets through in some seconds, and fewer if each has large outputs.
  size_t samples_for_each_of(double groups) const {
    constexpr double kEnoughElements = 1 << 17, kMost = 16;
    const double flops = options_.precision == Precision::fp32 ? 2e12 : 2e14;
    const auto elements = static_cast<double>(elements_in(expected_[0]));
    const double wanted =
        std::min({flops / groups / seen_.flops, std::ceil(kEnoughElements / elements), kMost});
    return std::clamp<size_t>(static_cast<size_t>(wanted), 1, calibrating_.size());
  }

  // Measures the error that each group causes alone. The result starts with those that cause least for their
  // work.
  Groups most_that_pass(const Groups& groups, Switchable& model) const {
    const auto count = static_cast<double>(groups.size());
    const std::span<const Sample> few = std::span(calibrating_).first(samples_for_each_of(count));
    const size_t runs = groups.size() * few.size();
    const Outputs unquantized = outputs_of(model, few, runs, {});
    std::vector<size_t> order(groups.size());
    std::iota(order.begin(), order.end(), 0);
    const std::vector<double> harms = transformed(order, [&](size_t index) {
      announce("finding what to keep wide", index, groups.size());
      const double error = output_error(outputs_of(model, few, runs, {&index, 1}), unquantized, chosen_).size;
      // A small layer gains more than its share of the arithmetic.
      return error * error / (flops_of(groups[index]) + seen_.flops / count / 2);
    });
    std::ranges::stable_sort(order, {}, [&](size_t index) { return harms[index]; });
    size_t passes = 0;
    for (size_t fails = groups.size(); passes + 1 < fails;) {
      const size_t middle = (passes + fails) / 2;
      (error_with(model, std::span(order).first(middle)) <= options_.max_error ? passes : fails) = middle;
    }
    order.resize(passes);
    return transformed(order, [&](size_t index) { return groups[index]; });
  }

  // Nothing if it has promoted nodes, which may be enough.
  std::optional<Groups> promote_or_choose(const Groups& groups) {
    Switchable model = switchable_for(groups);
    if (promote_wide_part(model)) return std::nullopt;
    return most_that_pass(groups, model);
  }

  // Drops groups until the error is within the limit, and returns that error.
  OutputError keep_within_limit(Groups& kept) {
    OutputError error;
    const auto is_done = [&] {
      return (error = error_with(kept)).size <= options_.max_error || kept.empty();
    };
    if (is_done()) return error;
    std::optional<Groups> chosen = promote_or_choose(kept);
    if (!chosen) {
      if (is_done()) return error;
      Switchable promoted = switchable_for(kept);
      chosen = most_that_pass(kept, promoted);
    }
    kept = std::move(*chosen);
    // The model without switches rounds a little otherwise.
    for (size_t more = 1; !is_done(); more *= 2) kept.resize(kept.size() - std::min(more, kept.size()));
    return error;
  }

  std::vector<std::string> report(const Groups& kept, const Groups& gaining, const OutputError& error) const {
    const auto has = [](const Groups& groups, const Layer& layer) {
      return std::ranges::any_of(groups, [&](const QuantizedGroup* each) {
        return std::ranges::count(each->group->layers, layer.node, &Layer::node) > 0;
      });
    };
    std::vector<std::string> harmful, gainless;
    for (const Layer& layer : layers_) {
      if (!has(kept, layer))
        (has(gaining, layer) ? harmful : gainless)
            .push_back(onnx::display_name(model_.graph.nodes[layer.node]));
    }
    double flops = 0;
    for (const QuantizedGroup* each : kept) flops += flops_of(each);
    std::vector<std::string> notes = {fmt::format(
        "{} of {} are in {}, with {:.0f}% of their FLOPs. On {} that set no range, the error is {:.2g} in "
        "'{}' (limit {:g}).",
        layers_.size() - harmful.size() - gainless.size(), counted(layers_.size(), "layer"), name_of(type_),
        100 * flops / std::max(seen_.flops, 1.0), counted(held_out_.size(), "sample"), error.size, error.name,
        options_.max_error)};
    for (const auto& [names, reason] :
         {std::pair(&harmful, "would cost too much accuracy"), {&gainless, "would gain no time"}}) {
      if (!names->empty())
        notes.push_back(fmt::format("{} stayed wide, where {} {}: {}.", counted(names->size(), "layer"),
                                    name_of(type_), reason, first_few(*names)));
    }
    return notes;
  }

  EngineOptions options_;
  Quantization type_;
  std::vector<Sample> calibrating_, held_out_;
  onnx::Source model_, judged_;  // which also shows the numbers among which the model chooses
  ValueNames chosen_;
  std::vector<Layer> layers_;
  std::vector<LayerGroup> groups_;
  Observation seen_;
  Outputs expected_;  // of those that are held out
  std::vector<QuantizedGroup> quantized_;
};

}  // namespace

Calibrated calibrate(const onnx::Source& source, EngineOptions options, std::vector<Sample> samples) {
  const Signature signature(source);
  if (samples.size() == 1) samples = split_batch(samples[0], signature);
  if (samples.size() < 2) {
    fail(ErrorKind::bad_input,
         "{} needs real inputs to calibrate on, {}and others to check on. Give about 100 with --samples "
         "FOLDER, or with `samples` in Python. Or use fp16.",
         name_of(options.quantization.value()),
         samples.empty() ? "since noise would give wrong ranges, " : "");
  }
  for (const Sample& sample : samples) signature.bind(sample);  // a wrong one should not cost a build
  return Calibration(source, std::move(options), std::move(samples)).run();
}

}  // namespace outpace
