#include "build/built_engine.h"

#include <algorithm>

#include "base/fingerprint.h"
#include "base/printable.h"
#include "base/spelling.h"
#include "base/stopwatch.h"
#include "build/check_samples.h"
#include "build/float32_comparison.h"
#include "build/promotion.h"
#include "build/quantized_engine.h"
#include "build/sample_inputs.h"
#include "engine/configuration.h"
#include "engine/custom_operators.h"
#include "engine/release.h"
#include "onnx/format/writer.h"

namespace outpace {
namespace {

// What a check that ended well found, as the cache keeps it.
struct Verdict {
  std::string check;
  Promotions promoted;
};

constexpr const char* kCheckTag = "check";

std::string encoded(const Verdict& verdict) {
  std::vector<SectionToWrite> sections = {text_section(kCheckTag, verdict.check)};
  write_promotions(verdict.promoted, sections);
  return encode_sections(sections);
}

Verdict decoded_verdict(const std::string& stored) {
  Verdict verdict;
  for (const Section& section : decode_sections(stored).value_or(std::vector<Section>())) {
    if (section.tag == kCheckTag) verdict.check = section.content.view;
    read_promotion(section, verdict.promoted);
  }
  return verdict;
}

// A device that cannot be opened is for the build to report, after the model's own faults.
std::string device_name_for(const ModelFile& model, const EngineOptions& options) {
  try {
    std::vector<std::string> notes;
    return choose_device(options, model.saved, notes).backend->device_name();
  } catch (const Error&) {
    return "";
  }
}

std::string cache_key(const ModelFile& model, const EngineOptions& options,
                      const std::vector<Sample>& samples) {
  FingerprintWriter key;
  key.write("precision check", release(), device_name_for(model, options), options.precision, options.float32,
            options.disabled, options.shapes, options.ranges);
  for (const Bytes& piece : onnx::pack_model(model.source)) key.write(hash_bytes(piece.view));
  const Signature signature(model.source);
  for (const Sample& sample : samples) {
    Sample bound = signature.bind_overrides(sample);
    for (const Tensor& tensor : signature.bind(sample)) bound.push_back({"", tensor});
    for (const NamedTensor& input : bound)
      key.write(input.name, input.tensor.shape(), hash_bytes(input.tensor.content()));
  }
  return key.finish().text();
}

// An engine file at its own precision was checked when it was built, if that was wanted.
bool needs_checking(const std::optional<SavedBuild>& saved, Precision precision) {
  return precision != Precision::fp32 &&
         !(saved && !saved->has_new_weights && saved->precision == name_of(precision));
}

// Whether any run of the engine may round float32 to TF32. It plans nothing.
bool may_round_to_tf32(const Engine& engine) {
  if (!engine.signature().is_dynamic()) {
    const DeclaredBuild& only = engine.declared_build(engine.default_shapes());
    if (only.syncs.empty()) {
      const Plan& plan = only.programs.front()->plan();
      return std::ranges::any_of(plan.steps, [&](const Step& step) { return rounds_to_tf32(plan, step); });
    }
  }
  // More plans will be made for other shapes or segments, so only the model can tell.
  const onnx::Source& source = engine.source();
  return std::ranges::any_of(source.graph.nodes,
                             [&](const onnx::SourceNode& node) { return contains_product(source, node); });
}

std::string describe_samples(const std::vector<Sample>& samples, bool generated) {
  if (!generated) return counted(samples.size(), "sample");
  return fmt::format("generated inputs ({})", shapes_text(samples.front()));
}

class CheckedBuild {
 public:
  // `unpromoted` is the engine, if it has been built already.
  CheckedBuild(ModelFile model, EngineOptions options, std::shared_ptr<const Engine> unpromoted = nullptr)
      : model_(std::move(model)), options_(std::move(options)), engine_(std::move(unpromoted)) {
    if (model_.saved) inherit_options(*model_.saved, options_);
    if (options_.operators) model_.source.operators = options_.operators;
  }

  BuiltEngine run(const std::vector<Sample>& samples) && {
    const std::string key = cache_key(model_, options_, samples);
    // No key can tell whether the code of a custom operator has changed.
    const DiskCache cache = custom_operator_names(model_.source).empty() ? options_.cache : DiskCache();
    if (const auto stored = cache.find(key)) verdict_ = decoded_verdict(*stored);
    if (!engine_ || !verdict_.promoted.empty()) build();
    if (verdict_.check.empty() && check(samples)) cache.store(key, encoded(verdict_));
    note_promotions();
    notes_.insert(notes_.begin(), engine_->notes().begin(), engine_->notes().end());
    return {std::move(engine_), std::move(verdict_.check), std::move(notes_)};
  }

 private:
  void build() {
    engine_.reset();  // two need not fit the device
    EngineOptions options = options_;
    for (const auto& [name, promotion] : verdict_.promoted) options.float32.promoted[name] = promotion;
    engine_ = std::make_shared<Engine>(model_, std::move(options));
  }

  // An engine that cannot be checked, as when float32 does not fit the device, is still an engine.
  bool check(const std::vector<Sample>& samples) {
    try {
      return compare_and_promote(samples.empty() ? std::vector<Sample>{generated_sample(*engine_)} : samples,
                                 samples.empty());
    } catch (const Error& error) {
      if (engine_ == nullptr) throw;
      notes_.push_back(fmt::format("the engine was not checked against float32: {}", in_one_line(error)));
      return false;
    }
  }

  bool compare_and_promote(std::vector<Sample> samples, bool generated) {
    announce("checking");
    for (Sample& sample : samples) sample = enlarged_if_small(sample, *engine_);
    Float32Comparison comparison(*engine_, samples);
    Deviation deviation = comparison.of_engine(engine_);
    if (!deviation.passes()) {
      verdict_.promoted = find_promotions(comparison, deviation, [&] { announce("finding what diverges"); });
    }
    if (!verdict_.promoted.empty()) {
      build();
      deviation = comparison.of_engine(engine_);
    }
    verdict_.check =
        fmt::format("against float32 on {}, {}", describe_samples(samples, generated), deviation.text);
    if (deviation.passes()) return true;
    notes_.push_back(
        fmt::format("the engine diverges: {}. Keeping nodes in float32 does not cure it. Run 'outpace "
                    "verify' to find the cause, or use a higher precision.",
                    verdict_.check));
    return false;
  }

  void note_promotions() {
    std::map<std::string, std::vector<std::string>> by_reason;
    for (const auto& [name, promotion] : verdict_.promoted) by_reason[promotion.reason].push_back(name);
    for (const auto& [reason, names] : by_reason) {
      notes_.push_back(fmt::format("promoted {} to float32, because {}: {}.", counted(names.size(), "node"),
                                   reason, first_few(names)));
    }
  }

  void announce(std::string_view phase) const {
    if (options_.progress) options_.progress(phase, 0, 1);
  }

  ModelFile model_;
  EngineOptions options_;
  Verdict verdict_;
  std::vector<std::string> notes_;
  std::shared_ptr<const Engine> engine_;
};

}  // namespace

BuiltEngine build_and_check(ModelFile model, EngineOptions options, const std::vector<Sample>& samples) {
  const std::optional<SavedBuild> saved = model.saved;
  if (options.check_precision && options.precision && has_16_bits(*options.precision) &&
      needs_checking(saved, *options.precision))
    return CheckedBuild(std::move(model), std::move(options)).run(samples);
  // Only the built engine tells whether its device takes TF32 by default, and whether any step uses it.
  auto engine = std::make_shared<Engine>(std::move(model), options);
  options.precision = engine->precision();
  if (!options.check_precision || !needs_checking(saved, engine->precision()) || !may_round_to_tf32(*engine))
    return {std::move(engine)};
  ModelFile same{engine->source(), saved};
  return CheckedBuild(std::move(same), std::move(options), std::move(engine)).run(samples);
}

std::optional<double> limit_against_data(const Engine& engine, std::optional<double> given) {
  return given || !engine.options().quantization ? given : engine.options().max_error;
}

bool rounds_to_tf32(const Plan& plan, const Step& step) {
  return step.is_anchor() && !step.keeps_float32 && plan.buffers[step.operands[0].buffer].dtype == DType::f32;
}

BuiltEngine build_engine(ModelFile model, EngineOptions options, const std::vector<Sample>& samples) {
  const Stopwatch stopwatch;
  const Progress progress = options.progress;
  const bool reads = options.read_samples && (samples.empty() || options.quantization);
  const std::vector<Sample> given = reads ? options.read_samples(model.source) : samples;
  BuiltEngine built =
      (options.quantization ? build_quantized : build_and_check)(std::move(model), std::move(options), given);
  std::ranges::move(built.engine->build_ranges(progress), std::back_inserter(built.notes));
  built.seconds = stopwatch.seconds();
  return built;
}

EngineOptions declaring_shapes_of(const std::vector<NamedTensor>& inputs, const ModelFile& model,
                                  EngineOptions options) {
  const Signature signature(model.source);
  InputShapes shapes = signature.shapes_of(signature.bind(inputs));
  if (options.shapes.empty() && !model.saved) options.shapes.push_back(std::move(shapes));
  return options;
}

}  // namespace outpace
