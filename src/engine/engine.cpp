#include "engine/engine.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/interruption.h"
#include "base/spelling.h"
#include "engine/configuration.h"
#include "engine/custom_operators.h"
#include "engine/release.h"
#include "onnx/import/importer.h"
#include "plan/fault_record.h"

namespace outpace {
namespace {

template <typename Item>
bool holds(const std::vector<Item>& items, const Item& item) {
  return std::find(items.begin(), items.end(), item) != items.end();
}

// Why the file's compiled blobs cannot serve `engine`, or nothing if they can.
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

const SavedPrograms* find_saved(const SavedBuild& saved, const InputShapes& shapes) {
  const auto found = std::ranges::find(saved.programs, shapes, &SavedPrograms::shapes);
  return found == saved.programs.end() ? nullptr : &*found;
}

void announce(const Progress& progress, std::string_view phase) {
  if (progress) progress(phase, 0, 1);
}

std::unique_lock<std::recursive_timed_mutex> lock_interruptibly(std::recursive_timed_mutex& mutex) {
  std::unique_lock lock(mutex, std::defer_lock);
  while (!lock.try_lock_for(std::chrono::milliseconds(100))) check_interruption();
  return lock;
}

}  // namespace

Engine::Engine(ModelFile model, EngineOptions options)
    : source_(std::move(model.source)), signature_(source_), options_(std::move(options)) {
  check_optimization_names(options_.disabled);
  if (options_.operators) source_.operators = options_.operators;
  if (model.saved) require_custom_operators(source_, model.saved->custom_operators);
  check_pins(source_, options_.float32.pinned);
  if (model.saved) inherit_options(*model.saved, options_);
  std::vector<Outline> imported = import_declared_shapes();
  device_ = choose_device(options_, model.saved, notes_);
  options_.precision = choose_precision(options_, model.saved, backend());
  build_declared(std::move(imported), model.saved);
  options_.progress = nullptr;
}

// Also completes each set of shapes, and drops repeated ones.
std::vector<Outline> Engine::import_declared_shapes() {
  announce(options_.progress, "importing");
  std::vector<InputShapes> given = std::exchange(options_.shapes, {});
  if (given.empty() && !signature_.is_dynamic()) given.emplace_back();
  // Without shapes, or beyond a host sync, there is no import to report unknown operators.
  if (given.empty()) onnx::require_known_operators(source_);
  std::vector<Outline> imported;
  for (const InputShapes& partial : given) {
    InputShapes shapes = onnx::resolve_shapes(source_, signature_.checked(partial));
    if (holds(options_.shapes, shapes)) continue;
    imported.push_back(outline_of(source_, shapes, segments_, checked_with(options_)));
    if (!imported.back().syncs.empty()) onnx::require_known_operators(source_);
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
  bool any_tuned = false;
  for (size_t i = 0; i < imported.size(); ++i) {
    const SavedPrograms* earlier = saved && !reason ? find_saved(*saved, options_.shapes[i]) : nullptr;
    BuildOptions options{.tune = options_.tune && (earlier == nullptr || saved->tuned),
                         .shares_weights = signature_.is_dynamic(),
                         .progress = options_.progress};
    any_tuned = any_tuned || options.tune;
    DeclaredBuild& declared = declared_[options_.shapes[i]] = {.syncs = std::move(imported[i].syncs)};
    for (auto& [key, segment] : imported[i].segments) {
      const size_t index = declared.programs.size();
      std::shared_ptr<const Program>& program = declared.programs.emplace_back(segments_.find_program(key));
      if (program) continue;
      options.blob = earlier != nullptr && index < earlier->blobs.size() ? earlier->blobs[index] : Bytes();
      program = build(std::move(segment), options);
      segments_.add_program(key, program, /*is_declared=*/true);
      const ProgramSummary& summary = program->summary();
      if (earlier != nullptr && summary.kernels_compiled + summary.steps_tuned > 0)
        add_note("parts of the engine did not fit this driver or its libraries, and were planned again.");
      for (const std::string& note : summary.notes) add_note(note);
    }
  }
  options_.tune = any_tuned;
}

std::shared_ptr<const Program> Engine::build(onnx::ImportedSegment segment, BuildOptions options) const {
  options.progress = [report = std::move(options.progress)](std::string_view phase, int done, int total) {
    check_interruption();
    if (report) report(phase, done, total);
  };
  PlanTarget target = target_of(backend(), precision(), options_.float32);
  target.constants = &constants_;
  target.defers_shape_constants = options.dynamic_kernels;
  announce(options.progress, "optimizing");
  Graph optimized = optimize_for(std::exchange(segment.graph, {}), target, options_.disabled);
  announce(options.progress, "planning");
  Plan plan = plan_for(std::exchange(optimized, {}), target, options_.disabled);
  adopt_checks(plan, std::move(segment.checks));

  options.cache = options_.cache;
  options.switches = switches_without(options_.disabled);
  options.tactic_filter = options_.tactic_filter;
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

void Engine::trace(const InputShapes& shapes, const onnx::Tracer& tracer) const {
  onnx::trace_model(source_, shapes, tracer, checked_with(options_));
}

Segment Engine::add_segment(const Path& path, onnx::ImportedSegment imported) const {
  const ProgramKey key = segments_.add_path(path, imported);
  Segment segment{std::make_shared<onnx::Wiring>(imported.wiring),
                  key ? segments_.find_program(*key) : nullptr};
  if (!key || segment.program) return segment;
  const auto planning = lock_interruptibly(planning_);
  segment.program = segments_.find_program(*key);  // if it was planned while this thread waited
  if (segment.program) return segment;
  segment.program =
      build(std::move(imported),
            {.tune = false, .dynamic_kernels = true, .shares_weights = true, .is_awaited = true});
  segments_.add_program(*key, segment.program, /*is_declared=*/false);
  return segment;
}

Segment Engine::first_segment(const InputShapes& shapes) const {
  std::optional<Segment> first = find_segment(first_path(shapes));
  if (first) return *first;
  trace(shapes, [&](onnx::ImportedSegment imported) {
    first = add_segment(first_path(shapes), std::move(imported));
    return std::nullopt;
  });
  return first.value();
}

std::shared_ptr<const Program> Engine::program_for(const InputShapes& shapes) const {
  if (const Segment first = first_segment(shapes); first.wiring->is_last) return first.program;
  fail(ErrorKind::unsupported, "the model runs in segments, so what it does is known only for given inputs.");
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
    SavedPrograms& entry = saved.programs.emplace_back(SavedPrograms{shapes});
    for (const auto& program : declared_.at(shapes).programs)
      entry.blobs.push_back(Bytes::from(program->compiled_blob()));
  }
  write_engine_file(path, source_, saved);
}

}  // namespace outpace
