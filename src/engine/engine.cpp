#include "engine/engine.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/interruption.h"
#include "base/spelling.h"
#include "base/stopwatch.h"
#include "engine/configuration.h"
#include "engine/custom_operators.h"
#include "engine/release.h"
#include "onnx/format/weights.h"
#include "onnx/import/importer.h"
#include "plan/fault_record.h"

namespace outpace {
namespace {

template <typename Item>
bool holds(const std::vector<Item>& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

// Why the file's seals cannot serve `engine`, or nothing if they can.
std::optional<std::string> reason_to_replan(const SavedBuild& saved, const Engine& engine) {
  const std::string device = engine.backend().device_name();
  if (saved.device_name != device) return fmt::format("for {} and runs on {}", saved.device_name, device);
  if (saved.release != release())
    return fmt::format("by Outpace {} and this is {}", saved.release, release());
  if (saved.precision != name_of(engine.precision())) {
    return fmt::format("for {} and runs at {}", saved.precision, name_of(engine.precision()));
  }
  if (saved.disabled != engine.options().disabled) return "with other optimizations disabled";
  if (saved.float32 != engine.options().float32) return "with other nodes kept in float32";
  if (saved.custom_operators != custom_operator_names(engine.source())) return "with other custom operators";
  return std::nullopt;
}

const SealedProgram* find_sealed(const SavedBuild& saved, const InputShapes& shapes) {
  const auto found = std::find_if(saved.programs.begin(), saved.programs.end(),
                                  [&](const SealedProgram& program) { return program.shapes == shapes; });
  return found == saved.programs.end() ? nullptr : &*found;
}

// Of the program that `declared` gets next.
const Bytes* seal_of(const SealedProgram* sealed, const DeclaredBuild& declared) {
  if (sealed == nullptr) return nullptr;
  if (declared.cuts.empty()) return &sealed->seal;
  const size_t next = declared.programs.size();
  return next < sealed->segment_seals.size() ? &sealed->segment_seals[next] : nullptr;
}

SealedProgram seals_of(const InputShapes& shapes, const DeclaredBuild& declared) {
  if (declared.cuts.empty()) return {shapes, Bytes::from(declared.programs[0]->seal())};
  SealedProgram result{shapes};
  for (const auto& program : declared.programs) result.segment_seals.push_back(Bytes::from(program->seal()));
  return result;
}

std::optional<onnx::Segment> import_unless_cut(const Engine& engine, const InputShapes& shapes) {
  std::optional<onnx::Segment> whole;
  const auto keep_if_last = [&](onnx::Segment first) {
    if (first.wiring.is_last) whole = std::move(first);
    return std::nullopt;
  };
  onnx::trace_model(engine.source(), shapes, keep_if_last, checked_with(engine.options()));
  return whole;
}

void announce(const decltype(BuildOptions::progress)& progress, std::string_view phase) {
  if (progress) progress(phase, 0, 1);
}

std::unique_lock<std::recursive_timed_mutex> lock_interruptibly(std::recursive_timed_mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  while (!lock.try_lock_for(std::chrono::milliseconds(100))) check_interruption();
  return lock;
}

}  // namespace

Engine::Engine(ModelFile model, EngineOptions options)
    : source_(std::move(model.source)),
      signature_(source_),
      options_(std::move(options)),
      recent_(kRecentPrograms) {
  const Stopwatch stopwatch;
  check_optimization_names(options_.disabled);
  if (options_.operators) source_.operators = options_.operators;
  if (model.saved) require_custom_operators(source_, model.saved->custom_operators);
  check_pins(source_, options_.float32.pinned);
  for (const Tensor& weight : onnx::stored_tensors(source_)) constants_.add_weight(weight);
  if (model.saved) inherit_options(*model.saved, options_);
  std::vector<Outline> imported = import_declared_shapes();
  device_ = choose_device(options_, model.saved, notes_);
  options_.precision = choose_precision(options_, model.saved, backend());
  build_declared(std::move(imported), model.saved);
  options_.progress = nullptr;
  build_seconds_ = stopwatch.seconds();
}

// Also completes each set of shapes, and drops repeated ones.
std::vector<Outline> Engine::import_declared_shapes() {
  announce(options_.progress, "importing");
  std::vector<InputShapes> given = std::exchange(options_.shapes, {});
  if (given.empty() && !signature_.is_dynamic()) given.emplace_back();
  // Without shapes, or beyond a cut, there is no import to report unknown operators.
  if (given.empty()) onnx::require_known_operators(source_);
  std::vector<Outline> imported;
  for (const InputShapes& partial : given) {
    InputShapes shapes = onnx::resolve_shapes(source_, signature_.checked(partial));
    if (holds(options_.shapes, shapes)) continue;
    imported.push_back(outline_of(source_, shapes, segments_, checked_with(options_)));
    if (!imported.back().cuts.empty()) onnx::require_known_operators(source_);
    options_.shapes.push_back(std::move(shapes));
  }
  return imported;
}

void Engine::build_declared(std::vector<Outline> imported, const std::optional<SavedBuild>& saved) {
  const std::optional<std::string> reason = saved ? reason_to_replan(*saved, *this) : std::nullopt;
  if (reason) {
    add_note(fmt::format(
        "the engine was built {}, so it was planned again, at {}. Build it here to load it faster.", *reason,
        name_of(precision())));
  }
  const bool seals_apply = saved && !reason;
  bool any_tuned = false;
  for (size_t i = 0; i < imported.size(); ++i) {
    const SealedProgram* sealed = seals_apply ? find_sealed(*saved, options_.shapes[i]) : nullptr;
    const bool tune = options_.tune && (sealed == nullptr || saved->tuned);
    any_tuned = any_tuned || tune;
    DeclaredBuild& declared = declared_[options_.shapes[i]] = {.cuts = std::move(imported[i].cuts)};
    for (OutlinedSegment& segment : imported[i].segments) {
      const Bytes* seal = seal_of(sealed, declared);
      declared.programs.push_back(
          build_ahead(std::move(segment), {.tune = tune, .progress = options_.progress}, seal));
    }
  }
  options_.tune = any_tuned;
}

std::shared_ptr<const Program> Engine::build_ahead(OutlinedSegment segment, BuildOptions options,
                                                   const Bytes* seal) {
  if (auto shared = segments_.find_program(segment.key)) return shared;
  if (seal != nullptr) options.seal = *seal;
  std::shared_ptr<const Program> program =
      build(std::move(segment.graph), std::move(segment.checks), options);
  const ProgramSummary& summary = program->summary();
  if (seal != nullptr && summary.kernels_compiled + summary.steps_tuned > 0) {
    add_note("parts of the engine did not fit this driver or its libraries, and were planned again.");
  }
  for (const std::string& note : summary.notes) add_note(note);
  if (!segment.key.empty()) segments_.keep_program(segment.key, program);
  return program;
}

std::shared_ptr<const Program> Engine::build(Graph imported, RangeChecks checks, BuildOptions options) const {
  options.progress = [report = std::move(options.progress)](std::string_view phase, int done, int total) {
    check_interruption();
    if (report) report(phase, done, total);
  };
  PlanTarget target = target_of(backend(), precision(), options_.float32);
  target.constants = &constants_;
  target.flexible = options.flexible;
  announce(options.progress, "optimizing");
  Graph optimized = optimize_for(std::exchange(imported, {}), target, options_.disabled);
  announce(options.progress, "planning");
  Plan plan = plan_for(std::exchange(optimized, {}), target, options_.disabled);
  adopt_checks(plan, std::move(checks));
  options.cache = options_.cache;
  options.disabled = disabled_in_backend(options_.disabled);
  // The CPU bakes no extent either way, and shares packed weights only if other shapes are to come.
  if (device_.kind == DeviceKind::cpu && signature_.is_dynamic()) options.flexible = true;
  std::shared_ptr<const Program> program = backend().build(std::move(plan), options);
  counters_.add(program->summary());
  return program;
}

void Engine::add_note(const std::string& note) {
  if (!holds(notes_, note)) notes_.push_back(note);
}

InputShapes Engine::default_shapes() const {
  return options_.shapes.empty() ? onnx::resolve_shapes(source_, {}) : options_.shapes.front();
}

std::optional<std::shared_ptr<const Program>> Engine::find_recent(const InputShapes& shapes) const {
  const std::lock_guard lock(recent_lock_);
  const auto* found = recent_.find(shapes);
  return found != nullptr ? std::optional(*found) : std::nullopt;
}

std::shared_ptr<const Program> Engine::program_unless_cut(const InputShapes& shapes) const {
  if (const auto found = declared_.find(shapes); found != declared_.end())
    return found->second.cuts.empty() ? found->second.programs[0] : nullptr;
  if (auto program = find_recent(shapes)) return *program;
  if (segments_.find_stage(Path(shapes))) return nullptr;
  const auto planning = lock_interruptibly(planning_);
  if (auto program = find_recent(shapes)) return *program;  // planned while this thread waited
  std::optional<onnx::Segment> whole = import_unless_cut(*this, shapes);
  auto program =
      whole ? build(std::move(whole->graph), std::move(whole->checks), {.tune = false, .flexible = true})
            : nullptr;
  const std::lock_guard lock(recent_lock_);
  return recent_.insert(shapes, program, bytes_to_keep(program.get()));
}

std::shared_ptr<const Program> Engine::program_for(const InputShapes& shapes) const {
  if (auto program = program_unless_cut(shapes)) return program;
  fail(ErrorKind::unsupported, "the model runs in segments, so what it does is known only for given inputs.");
}

std::shared_ptr<const Program> Engine::program_for_segment(const std::string& key,
                                                           onnx::Segment segment) const {
  const auto planning = lock_interruptibly(planning_);
  if (auto program = segments_.find_program(key)) return program;  // planned while this thread waited
  auto program =
      build(std::move(segment.graph), std::move(segment.checks), {.tune = false, .flexible = true});
  segments_.add_program(key, program);
  return program;
}

void Engine::save(const std::string& path) const {
  SavedBuild saved{.release = std::string(release()),
                   .device_kind = std::string(name_of(device_.kind)),
                   .device_name = backend().device_name(),
                   .precision = std::string(name_of(precision())),
                   .disabled = options_.disabled,
                   .tuned = options_.tune,
                   .float32 = options_.float32,
                   .custom_operators = custom_operator_names(source_)};
  for (const InputShapes& shapes : options_.shapes) {
    saved.programs.push_back(seals_of(shapes, declared_.at(shapes)));
  }
  write_engine_file(path, source_, saved);
}

}  // namespace outpace
