#include "engine/engine.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/interruption.h"
#include "base/spelling.h"
#include "engine/configuration.h"
#include "engine/custom_operators.h"
#include "engine/release.h"
#include "engine/shape_ranges.h"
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

// The highest extents need not fit one another, as those of a cache and of its mask do not.
InputShapes valid_end_of(const ShapeRange& range, const onnx::Source& source) {
  try {
    onnx::import_until_read(source, range.highest);
    return range.highest;
  } catch (const Error&) {
    return range.lowest;
  }
}

void announce(const Progress& progress, std::string_view phase) {
  if (progress) progress(phase, 0, 1);
}

}  // namespace

Engine::Engine(ModelFile model, EngineOptions options)
    : source_(std::move(model.source)), signature_(source_), options_(std::move(options)) {
  check_optimization_names(options_.disabled);
  if (options_.operators) source_.operators = options_.operators;
  if (model.saved) require_custom_operators(source_, model.saved->custom_operators);
  check_pins(source_, options_.float32.pinned);
  if (model.saved) inherit_options(*model.saved, options_);
  pads_ = switches_without(options_.disabled).padding;
  std::vector<Outline> imported = import_declared_shapes();
  device_ = choose_device(options_, model.saved, notes_);
  options_.precision = choose_precision(options_, model.saved, backend());
  adapt_to_device(imported);
  classify_ranges();
  build_declared(std::move(imported), model.saved);
  options_.progress = nullptr;
}

// Also completes each set of shapes, and drops repeated ones.
std::vector<Outline> Engine::import_declared_shapes() {
  announce(options_.progress, "importing");
  std::vector<InputShapes> given = std::exchange(options_.shapes, {});
  for (ShapeRange& range : options_.ranges) range = completed(range, source_, signature_);
  if (given.empty() && !options_.ranges.empty()) given = {valid_end_of(options_.ranges[0], source_)};
  if (given.empty() && !signature_.is_dynamic()) given.emplace_back();
  // Without shapes, or beyond a host sync, there is no import to report unknown operators.
  if (given.empty()) onnx::require_known_operators(source_);
  std::vector<Outline> imported;
  for (const InputShapes& partial : given) {
    InputShapes shapes = onnx::resolve_shapes(source_, signature_.checked(partial));
    if (holds(options_.shapes, shapes)) continue;
    imported.push_back(outline_of(source_, shapes, segments_, import_mode()));
    if (!imported.back().syncs.empty()) onnx::require_known_operators(source_);
    options_.shapes.push_back(std::move(shapes));
  }
  return imported;
}

// The first import reports what is wrong with a model before a device is opened. Few models need another.
void Engine::adapt_to_device(std::vector<Outline>& imported) {
  recurrences_ = target_of(backend(), precision()).options.recurrences;
  bucketing_.note_limits(import_mode().recurrences);
  const auto has_recurrence = [](const auto& entry) {
    return std::ranges::count(entry.second.graph.nodes, Kind::recurrence, &Node::kind) > 0;
  };
  for (size_t i = 0; i < imported.size(); ++i) {
    const InputShapes& shapes = options_.shapes[i];
    if (recurrences_ != RecurrenceLimits::unlimited() &&
        std::ranges::any_of(imported[i].segments, has_recurrence))
      imported[i] = outline_of(source_, shapes, segments_, import_mode());
    if (!pads_ || shapes.size() != signature_.inputs().size()) continue;
    onnx::Padding padding = bucketing_.unpadded_call(shapes, device_.kind).padding;
    padding.poisons = options_.poisons_padding;
    if (auto padded = padded_outline(imported[i], source_, shapes, segments_, import_mode(), padding))
      imported[i] = std::move(*padded);
  }
}

void Engine::build_declared(std::vector<Outline> imported, const std::optional<SavedBuild>& saved) {
  const std::optional<std::string> reason = saved ? reason_to_replan(*saved, *this) : std::nullopt;
  if (reason) {
    add_note(fmt::format(
        "the engine was built {}, so it was planned again, at {}. Build it here to load it faster.", *reason,
        name_of(precision())));
  }
  if (saved) {
    for (const auto& [name, code] : saved->kernels) backend().adopt_kernel(name, code.view);
  }
  bool any_tuned = false;
  for (size_t i = 0; i < imported.size(); ++i) {
    const SavedPrograms* earlier = saved && !reason ? find_saved(*saved, options_.shapes[i]) : nullptr;
    BuildOptions options{.tune = options_.tune && (earlier == nullptr || saved->tuned),
                         .shares_weights = signature_.is_dynamic() || imported[i].is_padded,
                         .progress = options_.progress};
    any_tuned = any_tuned || options.tune;
    DeclaredBuild& declared = declared_[options_.shapes[i]] = {.syncs = std::move(imported[i].syncs),
                                                               .is_padded = imported[i].is_padded};
    for (auto& [key, segment] : imported[i].segments) {
      const size_t index = declared.programs.size();
      std::shared_ptr<const Program>& program = declared.programs.emplace_back(segments_.find_program(key));
      if (program) continue;
      options.blob = earlier != nullptr && index < earlier->blobs.size() ? earlier->blobs[index] : Bytes();
      program = build(std::move(segment), options);
      segments_.add_program(key, program, /*is_declared=*/true);
      const ProgramSummary& summary = program->summary();
      if (earlier != nullptr && !saved->has_new_weights && summary.kernels_compiled + summary.steps_tuned > 0)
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
  const std::vector<onnx::SegmentInput>& inputs = segment.wiring.inputs;
  if (const auto sizes = std::ranges::find(inputs, true, &onnx::SegmentInput::is_live_sizes);
      sizes != inputs.end())
    target.options.live_sizes = {static_cast<int>(sizes - inputs.begin()), segment.output_sizes};
  target.defers_shape_constants = options.dynamic_kernels;
  // With sizes as arguments and untuned tilings, the epilogues of a folded norm cost more than its launch.
  if (options.dynamic_kernels) target.options.most_flops_with_folded_norm = 0;
  target.spills_constants = options.shares_weights;
  target.dither = options_.dither;
  announce(options.progress, "optimizing");
  Graph optimized = optimize_for(std::exchange(segment.graph, {}), target, options_.disabled);
  announce(options.progress, "planning");
  Plan plan = plan_for(std::exchange(optimized, {}), target, options_.disabled);
  adopt_checks(plan, std::move(segment.checks));
  for (int port = 0; port < std::ssize(inputs); ++port) {
    if (!inputs[port].is_cleared) plan.uncleared_inputs.insert(port);
  }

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
  onnx::trace_model(source_, shapes, tracer, import_mode());
}

std::optional<PaddedCall> Engine::padded_call(const InputShapes& shapes, Draws draws, Pads pads) const {
  if (!pads_ || shapes.size() != signature_.inputs().size())
    return std::nullopt;  // it overrides an initializer
  const auto declared = declared_.find(shapes);
  std::optional<PaddedCall> call;
  if (pads == Pads::inputs) {
    if (declared == declared_.end()) call = bucketing_.call_for(shapes, device_.kind, how_declared(shapes));
  } else if (declared != declared_.end() ? declared->second.is_padded : bucketing_.has_counts()) {
    call = bucketing_.unpadded_call(shapes, device_.kind);
  }
  if (!call) return std::nullopt;
  call->padding.may_draw = draws == Draws::anew;
  call->padding.poisons = options_.poisons_padding;
  return call;
}

// Whatever goes wrong at the capacity is an obstacle. If the fault is the call's, its exact plan will say so.
void Engine::trace_padded(const onnx::Padding& padding, const Path& path, const onnx::Tracer& tracer) const {
  if (segments_.find_obstacle(path)) return;
  const InputShapes capacities = bucketing_.capacities_of(padding);
  bool is_new = path == first_path(padding);
  std::exception_ptr failure_of_run;
  const auto relay = [&](onnx::ImportedSegment segment) -> std::optional<onnx::Answers> {
    // Looking ahead changes no result, so it ends once it has found a clear way.
    if (std::exchange(is_new, false) && !segment.wiring.is_last && !has_clear_way_) {
      require_clear_way(source_, capacities, padding, {.recurrences = import_mode().recurrences});
      has_clear_way_ = true;
    }
    try {
      return tracer(std::move(segment));
    } catch (const Error&) {
      failure_of_run = std::current_exception();
      return std::nullopt;
    }
  };
  try {
    onnx::trace_model(source_, capacities, relay, import_mode(), &padding);
  } catch (const onnx::NotPaddable& obstacle) {
    segments_.add_obstacle(path, obstacle.reason);
  } catch (const Error& error) {
    segments_.add_obstacle(path, error.what());
  }
  if (failure_of_run) std::rethrow_exception(failure_of_run);
}

std::optional<std::string> Engine::obstacle_to_padding(const InputShapes& shapes) const {
  const std::optional<PaddedCall> call = padded_call(shapes, Draws::anew);
  return call ? segments_.find_obstacle(first_path(call->padding)) : std::nullopt;
}

Segment Engine::add_segment(const Path& path, onnx::ImportedSegment imported, bool is_declared) const {
  const ProgramKey key = segments_.add_path(path, imported);
  Segment segment{std::make_shared<onnx::Wiring>(imported.wiring),
                  key ? segments_.find_program(*key) : nullptr};
  if (!key || segment.program) return segment;
  const auto planning = planning_.lock(*key);
  segment.program = segments_.find_program(*key);  // if it was planned while this thread waited
  if (segment.program) return segment;
  segment.program =
      build(std::move(imported),
            {.tune = false, .dynamic_kernels = true, .shares_weights = true, .is_awaited = true});
  segments_.add_program(*key, segment.program, is_declared);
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

std::vector<TensorInfo> Engine::outputs_for(const InputShapes& shapes) const {
  if (const std::optional<PaddedCall> call = padded_call(shapes, Draws::anew)) {
    const Path path = first_path(call->padding);
    std::optional<Segment> first = find_segment(path);
    if (!first) {
      trace_padded(call->padding, path, [&](onnx::ImportedSegment imported) {
        first = add_segment(path, std::move(imported));
        return std::nullopt;
      });
    }
    if (const auto sizes =
            first && first->wiring->is_last ? first->wiring->sizes->evaluate(call->symbols) : std::nullopt) {
      std::vector<TensorInfo> outputs = first->program->plan().outputs;
      for (size_t port = 0; port < outputs.size(); ++port) outputs[port].shape = sizes->outputs[port];
      return outputs;
    }
  }
  return program_for(shapes)->plan().outputs;
}

std::shared_ptr<const Program> Engine::program_for(const InputShapes& shapes) const {
  if (const Segment first = first_segment(shapes); first.wiring->is_last) return first.program;
  fail(ErrorKind::unsupported, "the model runs in segments, so what it does is known only for given inputs.");
}

void Engine::save(const std::string& path) const {
  write_sections(path, engine_file_sections(source_, saved_build()));
}

SavedBuild Engine::saved_build() const {
  SavedBuild saved{.release = std::string(release()),
                   .device_kind = std::string(name_of(device_.kind)),
                   .device_name = backend().device_name(),
                   .precision = std::string(name_of(precision())),
                   .disabled = options_.disabled,
                   .tuned = options_.tune,
                   .float32 = options_.float32,
                   .custom_operators = custom_operator_names(source_),
                   .ranges = options_.ranges,
                   .quantization = options_.quantization};
  for (const auto& program : range_programs_) {
    for (const auto& [name, code] : program->kernel_code()) {
      if (!saved.kernels.contains(name)) saved.kernels[name] = Bytes::from(std::string(code));
    }
  }
  for (const InputShapes& shapes : options_.shapes) {
    SavedPrograms& entry = saved.programs.emplace_back(SavedPrograms{shapes});
    for (const auto& program : declared_.at(shapes).programs)
      entry.blobs.push_back(Bytes::from(program->compiled_blob()));
  }
  return saved;
}

}  // namespace outpace
