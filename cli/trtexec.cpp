#include <algorithm>
#include <cstdio>
#include <ctime>
#include <sstream>

#include "base/failure.h"
#include "base/spelling.h"
#include "build/built_engine.h"
#include "build/probes.h"
#include "build/sample_inputs.h"
#include "console.h"
#include "destinations.h"
#include "engine/engine.h"
#include "engine/execution_context.h"
#include "engine/port_formats.h"
#include "engine/release.h"
#include "engine/tensor_file.h"
#include "loading.h"
#include "measure/recorded_run.h"
#include "plugin/registry.h"
#include "report/table.h"
#include "trtexec_flags.h"
#include "trtexec_reports.h"

namespace outpace::cli::trtexec {
namespace {

constexpr int kMostStreams = 64, kMostIterations = 100'000'000, kMostGpus = 1024;

// Errors and warnings go to standard error, as trtexec's do.
void log_lines(char level, const Lines& lines) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  char stamp[32] = "";
  std::strftime(stamp, sizeof stamp, "%m/%d/%Y-%H:%M:%S", localtime_r(&now, &local));
  std::string text;
  for (const std::string& line : lines) text += fmt::format("[{}] [{}] {}\n", stamp, level, printable(line));
  if (level == 'E' || level == 'W') {
    std::fputs(text.c_str(), stderr);
  } else {
    print(text);
  }
}

void log_error(const Error& error) {
  std::istringstream message(error.what());
  for (std::string line; std::getline(message, line);) log_lines('E', {line});
}

// The shapes to tune for.
InputShapes profile_shapes(const Flags& flags, const Signature& signature) {
  const InputShapes least = flags.shapes("minShapes", signature), most = flags.shapes("maxShapes", signature);
  InputShapes tuned = flags.shapes("optShapes", signature);
  const InputShapes timed = flags.shapes("shapes", signature);
  for (const InputShapes* others : {&timed, &most, &least}) tuned.insert(others->begin(), others->end());
  const auto check_order = [](const InputShapes& low, const InputShapes& high) {
    for (const auto& [name, shape] : low) {
      if (!high.contains(name) || std::ranges::equal(shape, high.at(name), std::less_equal())) continue;
      fail(ErrorKind::bad_input,
           "input '{}' has shapes {} and {} in the wrong order; they must run from "
           "--minShapes through --optShapes and --shapes to --maxShapes.",
           name, to_string(shape), to_string(high.at(name)));
    }
  };
  for (const InputShapes& middle : {tuned, timed}) {
    check_order(least, middle);
    check_order(middle, most);
  }
  return tuned;
}

// As trtexec does, takes 1 for the open extents of an input that was given no shape.
InputShapes with_open_extents_filled(InputShapes shapes, const Signature& signature) {
  for (const onnx::ValueInfo& input : signature.inputs()) {
    if (shapes.contains(input.name) || !input.dims) continue;
    Shape& shape = shapes[input.name];
    for (const onnx::Dim& dim : *input.dims) shape.push_back(dim.is_fixed() ? dim.extent : 1);
    if (std::ranges::all_of(*input.dims, &onnx::Dim::is_fixed)) continue;
    log_lines('W', {fmt::format("Input '{}' has dynamic axes and no --shapes, so it is taken as {}.",
                                input.name, to_string(shape))});
  }
  return shapes;
}

// The flags permit a precision rather than demand it, so a device without it keeps its own.
std::optional<Precision> permitted_precision(const Flags& flags, const DeviceChoice& device) {
  const bool half = flags.has("fp16") || flags.has("best");
  if (!half && !flags.has("bf16")) return flags.has("noTF32") ? std::optional(Precision::fp32) : std::nullopt;
  std::vector<std::string> notes;  // the engine gives them again
  const OpenDevice opened = open_device(device, 0, notes);
  try {
    return opened.backend->plan_options(half ? Precision::fp16 : Precision::bf16).precision;
  } catch (const Error& error) {
    log_lines('W', {fmt::format("Computing in fp32: {}.", error.what())});
    return Precision::fp32;
  }
}

std::shared_ptr<const Engine> make_engine(const Flags& flags, Destinations& destinations) {
  if (!flags.has("onnx") && !flags.has("loadEngine")) {
    fail(ErrorKind::bad_input,
         "a model is needed. Give --onnx=FILE or --loadEngine=FILE; --help lists the flags.");
  }
  const std::string path = flags.text(flags.has("loadEngine") ? "loadEngine" : "onnx");
  // An output must not land on the ONNX file or its weights, even if an engine is loaded instead.
  if (flags.has("loadEngine") && flags.has("onnx")) note_files_of(flags.text("onnx"));
  ModelFile model = read_model_file(path);
  if (model.saved) destinations.allow_in_place(path, flags.text("saveEngine"));
  // TensorRT only widens a byte.
  apply_formats(model, {flags.formats("inputIOFormats", Signature(model.source).inputs()),
                        flags.formats("outputIOFormats", model.source.graph.outputs),
                        {.white = UINT8_MAX}});
  const Signature signature(model.source);
  EngineOptions options{.tune = flags.count("builderOptimizationLevel", 3, 0, 5) > 0};
  options.operators = plugin::load_plugins(flags.plugins());
  for (const auto& [input, file] : flags.by_input("loadInputs", signature)) ReadLog::note(file);
  if (flags.has("calib")) options.read_samples = sample_reader(flags.text("calib"));
  destinations.check();
  if (const int gpu = flags.count("device", 0, 0, kMostGpus); gpu > 0)
    options.device = {DeviceKind::cuda, gpu};
  if (!flags.has("noBuilderCache")) options.cache = DiskCache(DiskCache::default_folder());
  const InputShapes tuned = profile_shapes(flags, signature);
  if (!model.saved || model.saved->programs.empty()) {
    options.shapes = {with_open_extents_filled(tuned, signature)};
    ShapeRange range{flags.shapes("minShapes", signature), flags.shapes("maxShapes", signature)};
    for (InputShapes* end : {&range.lowest, &range.highest})
      end->insert(options.shapes[0].begin(), options.shapes[0].end());
    if (range.lowest != range.highest) declare(std::move(range), options);
  }
  if (!model.saved) options.precision = permitted_precision(flags, options.device);
  if (!model.saved && (flags.has("int8") || flags.has("fp8") || (flags.has("best") && flags.has("calib")))) {
    options.quantization = flags.has("fp8") && !flags.has("int8") ? Quantization::fp8 : Quantization::int8;
    if (!options.read_samples && !quantizes(model.source))
      fail(ErrorKind::bad_input,
           "a float model needs real inputs to calibrate on. Give a folder of them with --calib=FOLDER, or "
           "use --fp16.");
  }
  if (!model.saved) options.float32.pinned = flags.float32_layers();
  const std::string_view verb = model.saved ? "loaded" : "built";
  const auto [engine, check, notes, seconds] = build_engine(std::move(model), options);
  log_lines('W', notes);
  log_lines('I', {fmt::format("Selected Device: {}", engine->backend().device_name()),
                  fmt::format("Precision: {}", engine->precision_name()),
                  fmt::format("Engine {} in {:g} sec.", verb, seconds)});
  return engine;
}

// A file of exactly the input's size is raw bytes, as trtexec has it, whatever it starts with.
Tensor loaded_like(const NamedTensor& sample, const std::string& path) {
  const Tensor& tensor = sample.tensor;
  const Bytes file = map_file(path);
  if (file.view.size() == tensor.byte_size()) {
    std::ranges::copy(file.view, tensor.data<char>());
    return tensor;
  }
  if (starts_as_numpy_file(file.view)) return read_tensor_file(path, {sample.name}).tensor;
  fail(ErrorKind::bad_input, "{} holds {} bytes, but input '{}' needs {}: {} {} with no header.", path,
       file.view.size(), sample.name, tensor.byte_size(), name_of(tensor.dtype()), to_string(tensor.shape()));
}

std::vector<Tensor> query_inputs(const Flags& flags, const Engine& engine, const InputShapes& shapes) {
  const std::map<std::string, std::string> files = flags.by_input("loadInputs", engine.signature());
  std::vector<NamedTensor> inputs = sample_inputs(engine.source(), shapes);
  for (NamedTensor& input : inputs) {
    const bool is_given = files.contains(input.name);
    log_lines('I', {fmt::format("Input '{}' is {} {}, from {}", input.name, name_of(input.tensor.dtype()),
                                to_string(input.tensor.shape()),
                                is_given ? files.at(input.name) : "random values")});
    if (is_given) input.tensor = loaded_like(input, files.at(input.name));
  }
  std::vector<Tensor> bound = engine.signature().bind(inputs);
  for (const auto& [name, shape] : engine.signature().shapes_of(bound)) {
    if (shape == shapes.at(name)) continue;
    fail(ErrorKind::bad_input, "{0} has shape {1}, but input '{2}' is timed at {3}. Give --shapes={2}:{1}.",
         files.at(name), to_string(shape), name, to_string(shapes.at(name)));
  }
  return bound;
}

TimingOptions timing_options(const Flags& flags) {
  if (flags.has("noDataTransfers") && flags.has("includeDataTransfers")) {
    fail(ErrorKind::bad_input, "--noDataTransfers contradicts --includeDataTransfers. Give one of them.");
  }
  return {.warm_up_ms = flags.amount("warmUp", 200),
          .duration_s = flags.amount("duration", 3),
          .idle_ms = flags.amount("idleTime", 0),
          .iterations = std::max(flags.count("iterations", 10, 0, kMostIterations), 1),
          .streams = flags.count("infStreams", flags.count("streams", 1, 1, kMostStreams), 1, kMostStreams),
          .transfers = !flags.has("noDataTransfers")};
}

void build_and_time(const Flags& flags) {
  log_lines('I', flags.notes());
  Destinations destinations;
  for (const char* flag : {"saveEngine", "exportTimes", "exportProfile", "exportOutput", "exportLayerInfo"})
    destinations.add(flags.text(flag));
  TimingOptions timing = timing_options(flags);
  const std::vector<double> percentiles = flags.percentiles();
  const int queries_per_line = flags.count("avgRuns", 10, 1, kMostIterations);

  const std::shared_ptr<const Engine> engine = make_engine(flags, destinations);
  if (flags.has("saveEngine")) engine->save(flags.text("saveEngine"));
  InputShapes shapes = flags.shapes("shapes", engine->signature());
  shapes.merge(engine->default_shapes());
  const bool runs = !flags.has("skipInference") && !flags.has("buildOnly");
  const bool lists_layers =
      flags.has("dumpLayerInfo") || flags.has("verbose") || flags.has("exportLayerInfo");
  engine->first_segment(shapes);  // refuses shapes that the model cannot take
  if (!runs && !lists_layers) return;
  const std::vector<Tensor> inputs = query_inputs(flags, *engine, shapes);
  const RecordedRun run(*engine, inputs);
  const Plan& plan = run.plan();
  if (flags.has("dumpLayerInfo") || flags.has("verbose")) {
    log_lines(flags.has("dumpLayerInfo") ? 'I' : 'V', layer_lines(run));
  }
  if (flags.has("exportLayerInfo")) write_file(flags.text("exportLayerInfo"), {layers_json(run)});
  if (!runs) return;

  // Timed runs report no index that is out of range, and the user's own inputs may hold one.
  if (flags.has("loadInputs")) {
    std::vector<NamedTensor> named;
    for (const onnx::ValueInfo& input : engine->signature().inputs())
      named.push_back({input.name, inputs[named.size()]});
    ExecutionContext(engine).run(named);
  }
  timing.overlaps_copies = engine->device_kind() == DeviceKind::cuda;
  const Trace trace = time_queries(run, timing);
  log_lines(
      'I',
      {fmt::format("Warmup completed {} queries over {:g} ms", trace.warm_up_queries, timing.warm_up_ms),
       fmt::format("Timing trace has {} queries over {:g} s", trace.queries.size(), trace.wall_seconds)});
  log_lines('I', trace_lines(trace, queries_per_line));
  log_lines('I', summary_lines(trace, percentiles));
  log_lines('W', warning_lines(trace));
  if (flags.has("exportTimes")) write_file(flags.text("exportTimes"), {times_json(trace)});
  if (flags.has("dumpOutput")) log_lines('I', output_lines(plan, trace.outputs));
  if (flags.has("exportOutput")) write_file(flags.text("exportOutput"), {outputs_json(plan, trace.outputs)});
  if (!flags.has("dumpProfile") && !flags.has("exportProfile")) return;
  const LayerProfile profile = profile_layers(run, timing.iterations);
  if (flags.has("dumpProfile")) log_lines('I', profile_lines(plan, profile));
  if (flags.has("exportProfile")) write_file(flags.text("exportProfile"), {profile_json(plan, profile)});
}

}  // namespace
}  // namespace outpace::cli::trtexec

namespace outpace::cli {

// Its flags are not for the parser, so run_if_trtexec takes every command line that has any.
ExitStatus trtexec_command(const Parser& parse) {
  parse({});
  print(trtexec::Flags::help());
  return ExitStatus::done;
}

std::optional<ExitStatus> run_if_trtexec(int argc, const char* const* argv) {
  const std::vector<std::string> words(argv, argv + argc);
  const bool is_named = argc > 0 && ("/" + words[0]).ends_with("/trtexec");
  if (!is_named && (argc < 2 || words[1] != "trtexec")) return std::nullopt;
  // Scripts search for the first words, and the bracket says who speaks.
  const auto print_status = [&](std::string_view status) {
    print(fmt::format("&&&& {} TensorRT.trtexec [Outpace {}] # {}\n", status, release(),
                      printable(joined(words, " "))));
  };
  try {
    const trtexec::Flags flags({words.begin() + (is_named ? 1 : 2), words.end()});
    if (flags.has("help")) {
      print(trtexec::Flags::help());
      return ExitStatus::done;
    }
    print_status("RUNNING");
    trtexec::build_and_time(flags);
  } catch (const std::exception& exception) {
    trtexec::log_error(as_error(exception));
    print_status("FAILED");
    return ExitStatus::check_failed;
  }
  print_status("PASSED");
  return ExitStatus::done;
}

}  // namespace outpace::cli
