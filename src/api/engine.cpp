#include "api/engine.h"

#include <mutex>

#include "api/options.h"
#include "api/status.h"
#include "api/tensors.h"
#include "base/printable.h"
#include "build/built_engine.h"
#include "cuda/driver/interop.h"
#include "engine/initializers.h"
#include "engine/release.h"
#include "engine/weights_file.h"

namespace outpace::api {
namespace {

// Calls back from one thread at a time, and not again once the build is cancelled.
class ProgressRelay {
 public:
  explicit ProgressRelay(const outpace_options& options) : options_(options) {}

  void operator()(std::string_view phase, int done, int total) {
    if (options_.progress == nullptr) return;
    const std::lock_guard lock(mutex_);
    cancelled_ = cancelled_ || options_.progress(options_.user, std::string(phase).c_str(), done, total) != 0;
    if (cancelled_) throw Interrupted();
  }

 private:
  const outpace_options& options_;
  std::mutex mutex_;
  bool cancelled_ = false;
};

// A dynamic model is not imported before its first run, so nothing else has looked at its inputs yet.
void require_tensor(const onnx::ValueInfo& input) {
  if (storage_of(static_cast<outpace_type>(input.type))) return;
  fail(ErrorKind::unsupported, "input '{}' is {}, which Outpace does not support", input.name,
       input.other_type.empty() ? "of type " + onnx::name_of(input.type) : "a sequence, map or optional");
}

std::unique_ptr<outpace_engine> describe(const BuiltEngine& built) {
  auto handle = std::make_unique<outpace_engine>();
  const Engine& engine = *(handle->engine = built.engine);
  for (const onnx::ValueInfo& input : engine.signature().inputs()) {
    require_tensor(input);
    handle->inputs.emplace_back(input);
  }
  for (const onnx::ValueInfo& input : engine.signature().overridable_inputs())
    handle->overridable_inputs.emplace_back(input);
  handle->initializer_names = initializer_names(engine.source());
  for (const onnx::ValueInfo& output : engine.source().graph.outputs) handle->outputs.emplace_back(output);
  for (const std::string& note : built.notes) handle->notes.push_back(printable(note));
  handle->device = name_of(engine.device_kind());
  if (engine.device_kind() == DeviceKind::cuda)
    handle->device += fmt::format(":{}", cuda::ordinal_of(engine.backend()));
  handle->precision = engine.precision_name();
  const onnx::Source& source = engine.source();
  for (const auto& [key, value] : source.metadata) {
    handle->keys.push_back(key.c_str());
    handle->values.push_back(value.c_str());
  }
  handle->metadata = {source.producer_name.c_str(), source.producer_version.c_str(),
                      source.graph.name.c_str(),    source.domain.c_str(),
                      source.doc_string.c_str(),    source.model_version,
                      handle->keys.size(),          handle->keys.data(),
                      handle->values.data()};
  return handle;
}

template <typename Read>
std::unique_ptr<outpace_engine> read_and_build(const Read& read, const outpace_options* options) {
  std::optional<ReadLog> log(std::in_place);
  ModelFile model = read();
  std::vector<InputFile> onnx_files = model.saved ? std::vector<InputFile>() : log->files();
  log.reset();
  std::unique_ptr<outpace_engine> handle = build(std::move(model), options);
  std::ranges::move(onnx_files, std::back_inserter(handle->onnx_files));
  return handle;
}

InterruptCallback interrupt_of(const outpace_options* options) {
  return options != nullptr ? options->interrupt : InterruptCallback();
}

std::string data_folder_of(const outpace_options* options) {
  return options != nullptr ? options->data_folder : std::string();
}

const outpace_port* port_at(const std::deque<Port>& ports, size_t index) {
  return index < ports.size() ? ports[index].get() : nullptr;
}

const char* text_at(const std::vector<std::string>& texts, size_t index) {
  return index < texts.size() ? texts[index].c_str() : nullptr;
}

}  // namespace

std::unique_ptr<outpace_engine> build(ModelFile model, const outpace_options* chosen) {
  const outpace_options& options = chosen != nullptr ? *chosen : outpace_options();
  ReadLog weights;
  for (const std::string& path : options.weight_files)
    replace_initializers(model, read_weights(path, model.source));
  std::vector<InputFile> weight_files = weights.files();
  replace_initializers(model, options.initializers);
  apply_formats(model, options.formats);
  ProgressRelay relay(options);
  EngineOptions settings = options.engine;
  for (const ShapeRange& range : options.shape_sets) declare(range, settings);
  if (!options.samples.empty() && settings.shapes.empty()) {
    settings = declaring_shapes_of(options.samples.front(), model, settings);
  }
  settings.progress = std::ref(relay);
  auto handle = describe(build_engine(std::move(model), std::move(settings), options.samples));
  handle->onnx_files = std::move(weight_files);
  return handle;
}

Port::Port(const onnx::ValueInfo& info) {
  if (info.dims) {
    for (const onnx::Dim& dim : *info.dims) {
      shape_.push_back(dim.is_fixed() ? dim.extent : -1);
      symbols_.push_back(dim.symbol.c_str());
    }
  }
  const auto type = static_cast<outpace_type>(info.type);
  port_ = {info.name.c_str(), storage_of(type) ? type : OUTPACE_UNDEFINED,
           info.dims ? static_cast<int>(shape_.size()) : -1, shape_.data(), symbols_.data()};
}

extern "C" {

const char* outpace_version() {
  static const std::string version(release());
  return version.c_str();
}

outpace_status outpace_check_device(const char* device) {
  return guarded([&] {
    std::vector<std::string> notes;
    open_device(parse_device(given(device, "the device")), 0, notes);
  });
}

outpace_status outpace_engine_from_file(const char* path, const outpace_options* options,
                                        outpace_engine** engine) {
  const InterruptionScope interruptible(interrupt_of(options));
  return create(engine, [&] {
    const std::string file = given(path, "the path"), folder = data_folder_of(options);
    return read_and_build(
        [&] { return folder.empty() ? read_model_file(file) : read_model_bytes(map_file(file), folder); },
        options);
  });
}

outpace_status outpace_engine_from_memory(const void* bytes, size_t size, const char* folder,
                                          const outpace_options* options, outpace_engine** engine) {
  const InterruptionScope interruptible(interrupt_of(options));
  return create(engine, [&] {
    std::string copy(static_cast<const char*>(given(bytes, "the model")), size);
    const std::string data_folder = folder != nullptr ? folder : data_folder_of(options);
    return read_and_build([&] { return read_model_bytes(Bytes::from(std::move(copy)), data_folder); },
                          options);
  });
}

outpace_status outpace_engine_refit(const outpace_engine* engine, const outpace_options* options,
                                    outpace_engine** refitted) {
  const InterruptionScope interruptible(interrupt_of(options));
  return create(refitted, [&] {
    const Engine& old = *given(engine, "the engine")->engine;
    outpace_options settings = *given(options, "the options");
    settings.shape_sets.clear();
    settings.formats = {};
    settings.engine = old.options();
    settings.engine.device.kind = old.device_kind();
    settings.engine.check_precision = old.options().check_precision && options->engine.check_precision;
    settings.engine.quantization.reset();
    auto handle = build({old.source(), old.saved_build()}, &settings);
    std::ranges::copy(engine->onnx_files, std::back_inserter(handle->onnx_files));
    return handle;
  });
}

outpace_status outpace_engine_write(const outpace_engine* engine, outpace_writer writer, void* user) {
  return guarded([&] {
    const Engine& built = *given(engine, "the engine")->engine;
    if (writer == nullptr) fail(ErrorKind::bad_input, "the writer is NULL");
    encode_sections(engine_file_sections(built.source(), built.saved_build()), [&](const auto& pieces) {
      for (const std::string_view piece : pieces) {
        if (!piece.empty() && writer(user, piece.data(), piece.size()) != 0) throw Interrupted();
      }
    });
  });
}

outpace_status outpace_engine_save(const outpace_engine* engine, const char* path) {
  return guarded([&] {
    require_apart(given(path, "the path"), given(engine, "the engine")->onnx_files);
    engine->engine->save(path);
  });
}

void outpace_engine_destroy(outpace_engine* engine) { delete engine; }

size_t outpace_engine_input_count(const outpace_engine* engine) {
  return engine != nullptr ? engine->inputs.size() : 0;
}

size_t outpace_engine_output_count(const outpace_engine* engine) {
  return engine != nullptr ? engine->outputs.size() : 0;
}

const outpace_port* outpace_engine_input(const outpace_engine* engine, size_t index) {
  return engine != nullptr ? port_at(engine->inputs, index) : nullptr;
}

const outpace_port* outpace_engine_output(const outpace_engine* engine, size_t index) {
  return engine != nullptr ? port_at(engine->outputs, index) : nullptr;
}

size_t outpace_engine_overridable_input_count(const outpace_engine* engine) {
  return engine != nullptr ? engine->overridable_inputs.size() : 0;
}

const outpace_port* outpace_engine_overridable_input(const outpace_engine* engine, size_t index) {
  return engine != nullptr ? port_at(engine->overridable_inputs, index) : nullptr;
}

const char* outpace_engine_initializer_name(const outpace_engine* engine, size_t index) {
  return engine != nullptr ? text_at(engine->initializer_names, index) : nullptr;
}

const char* outpace_engine_note(const outpace_engine* engine, size_t index) {
  return engine != nullptr ? text_at(engine->notes, index) : nullptr;
}

const outpace_metadata* outpace_engine_metadata(const outpace_engine* engine) {
  return engine != nullptr ? &engine->metadata : nullptr;
}

const char* outpace_engine_device(const outpace_engine* engine) {
  return engine != nullptr ? engine->device.c_str() : nullptr;
}

const char* outpace_engine_precision(const outpace_engine* engine) {
  return engine != nullptr ? engine->precision.c_str() : nullptr;
}

int64_t outpace_engine_counter(const outpace_engine* engine, outpace_counter counter) {
  if (engine == nullptr) return 0;
  const BuildCounters& counters = engine->engine->counters();
  switch (counter) {
    case OUTPACE_PLANS_BUILT: return counters.plans_built;
    case OUTPACE_KERNELS_COMPILED: return counters.kernels_compiled;
    case OUTPACE_STEPS_TUNED: return counters.steps_tuned;
    case OUTPACE_WEIGHT_BYTES_PREPARED: return counters.weight_bytes_prepared;
  }
  return 0;
}

}  // extern "C"
}  // namespace outpace::api
