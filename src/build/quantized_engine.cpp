#include "build/quantized_engine.h"

#include <algorithm>
#include <cmath>

#include "base/stopwatch.h"
#include "build/probes.h"
#include "build/quantize/calibration.h"
#include "build/sample_inputs.h"
#include "engine/configuration.h"
#include "engine/execution_context.h"
#include "onnx/import/importer.h"

namespace outpace {
namespace {

// Tuning takes most of a build, so only the engine that is faster without it gets it. The float one may gain
// this much more from it.
constexpr double kClearGain = 1.05;

// The CPU has nothing to tune.
std::shared_ptr<const Engine> untuned_engine(const ModelFile& model, EngineOptions options) {
  options.tune = options.device.kind == DeviceKind::cpu;
  return std::make_shared<const Engine>(model, std::move(options));
}

// At the first declared shapes, if there are any.
Sample sample_to_time(const Engine& engine, const Sample& first) {
  const Signature& signature = engine.signature();
  const std::vector<InputShapes>& declared = engine.options().shapes;
  return declared.empty() || declared[0] == signature.shapes_of(signature.bind(first))
             ? first
             : sample_inputs(engine.source(), declared[0]);
}

// Runs on the device's memory, back to back.
class RepeatedRun {
 public:
  RepeatedRun(const std::shared_ptr<const Engine>& engine, const Sample& sample)
      : queue_(engine->backend().make_queue(std::nullopt)), context_(engine, OnFault::ignore, Draws::fixed) {
    for (const Tensor& tensor : engine->signature().bind(sample)) {
      inputs_.push_back({tensor.dtype(), tensor.shape(), queue_->allocate(tensor.byte_size())});
      queue_->copy(inputs_.back().data.get(), tensor.bytes(), tensor.byte_size());
      queue_->finish();
    }
    milliseconds(1);
  }

  double milliseconds(int runs) {
    return milliseconds_of([&] {
             for (int run = 0; run < runs; ++run) context_.enqueue(inputs_, *queue_);
             queue_->finish();
           }) /
           runs;
  }

 private:
  std::unique_ptr<Queue> queue_;
  ExecutionContext context_;
  std::vector<DeviceTensor> inputs_;
};

// The two take turns, and each counts with its best.
double speed_up_of(const std::shared_ptr<const Engine>& engine, const std::shared_ptr<const Engine>& other,
                   const Sample& sample) {
  constexpr int kTurns = 5;
  constexpr double kMillisecondsInATurn = 20, kMostRuns = 100;
  RepeatedRun ours(engine, sample), theirs(other, sample);
  double best = HUGE_VAL, their_best = theirs.milliseconds(1);
  const auto runs = static_cast<int>(std::clamp(kMillisecondsInATurn / their_best, 1.0, kMostRuns));
  for (int turn = 0; turn < kTurns; ++turn) {
    best = std::min(best, ours.milliseconds(runs));
    their_best = std::min(their_best, theirs.milliseconds(runs));
  }
  return their_best / best;
}

}  // namespace

EngineOptions for_quantizing(EngineOptions options, const std::optional<SavedBuild>& saved) {
  std::vector<std::string> notes;  // the engine gives them again
  const OpenDevice device = choose_device(options, saved, notes);
  if (device.kind == DeviceKind::cpu) options.device = {DeviceKind::cpu};
  options.precision = device.kind == DeviceKind::cuda ? Precision::fp16 : Precision::fp32;
  return options;
}

BuiltEngine build_quantized(ModelFile model, EngineOptions options, const std::vector<Sample>& samples) {
  options = for_quantizing(std::move(options), model.saved);
  EngineOptions wide = options;
  wide.quantization.reset();
  if (quantizes(model.source)) return build_and_check(std::move(model), wide, samples);
  if (model.saved) inherit_options(*model.saved, options);
  if (options.operators) model.source.operators = options.operators;
  check_pins(model.source, options.float32.pinned);
  for (InputShapes& shapes : options.shapes)
    shapes = onnx::resolve_shapes(model.source, Signature(model.source).checked(shapes));
  Calibrated calibrated = calibrate(model.source, options, samples);
  std::vector<std::string>& notes = calibrated.notes;
  const auto with_notes = [&](BuiltEngine built) {
    built.notes.insert(built.notes.end(), notes.begin(), notes.end());
    return built;
  };
  if (!calibrated.is_quantized) return with_notes(build_and_check(std::move(model), wide, {samples[0]}));
  options.float32 = calibrated.float32;
  const ModelFile quantized{std::move(calibrated.source)};
  if (!options.tune) return with_notes({std::make_shared<const Engine>(quantized, options)});

  auto engine = untuned_engine(quantized, options);
  const double speed_up =
      speed_up_of(engine, untuned_engine(model, wide), sample_to_time(*engine, samples[0]));
  const bool awaits_tuning = engine->device_kind() == DeviceKind::cuda && !engine->options().shapes.empty();
  const std::string verdict = fmt::format("{} is {:.2f}x as fast as {}", name_of(*options.quantization),
                                          speed_up, name_of(*wide.precision));
  if (speed_up < (awaits_tuning ? kClearGain : 1)) {
    engine.reset();
    notes = {fmt::format(
        "the engine is not quantized, because {} here. A build that does not tune skips this comparison.",
        verdict)};
    return with_notes(build_and_check(std::move(model), wide, {samples[0]}));
  }
  notes.push_back(verdict + (awaits_tuning ? ", both before tuning." : "."));
  if (!awaits_tuning) return with_notes({engine});
  engine.reset();  // two need not fit the device
  return with_notes({std::make_shared<const Engine>(quantized, options)});
}

}  // namespace outpace
