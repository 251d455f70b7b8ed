// What Triton calls to load, run and unload a model whose back end is "outpace".
#include <filesystem>
#include <map>
#include <mutex>

#include "hosts/settings.h"
#include "hosts/triton/config.h"
#include "hosts/triton/instance.h"

namespace outpace::triton {
namespace {

using nlohmann::json;
using OwnedMessage =
    std::unique_ptr<Message,
                    decltype([](Message* message) { discard(TRITONSERVER_MessageDelete(message)); })>;

json config_of(ModelHandle* model) {
  Message* message = nullptr;
  check(TRITONBACKEND_ModelConfig(model, kConfigVersion, &message));
  const OwnedMessage owner(message);
  const char* text = nullptr;
  size_t size = 0;
  check(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  return json::parse(text, text + size);
}

void set_config(ModelHandle* model, const json& config) {
  const std::string text = config.dump();
  Message* message = nullptr;
  check(TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size()));
  const OwnedMessage owner(message);
  check(TRITONBACKEND_ModelSetConfig(model, kConfigVersion, message));
}

std::string file_of(ModelHandle* model, const json& config) {
  int kind = 0;
  const char* repository = nullptr;
  uint64_t version = 0;
  check(TRITONBACKEND_ModelRepository(model, &kind, &repository));
  check(TRITONBACKEND_ModelVersion(model, &version));
  const std::filesystem::path folder = std::filesystem::path(repository) / std::to_string(version);
  if (const std::string named = config.value("default_model_filename", ""); !named.empty())
    return folder / named;
  for (const char* name : {"model.engine", "model.onnx"}) {
    if (std::filesystem::exists(folder / name)) return folder / name;
  }
  fail(ErrorKind::bad_input, "'{}' holds neither model.engine nor model.onnx.", folder.string());
}

// One version of a model.
class ServedModel {
 public:
  explicit ServedModel(ModelHandle* handle) {
    json config = config_of(handle);
    file_ = read_model_file(file_of(handle, config));
    bool completes = false;
    check(TRITONBACKEND_ModelAutoCompleteConfig(handle, &completes));
    if (completes) {
      complete_config(config, file_.source);
      set_config(handle, config);
    }
    check_config(config, file_.source);
    is_batched_ = config.value("max_batch_size", 0) > 0;
    for (const auto& [name, value] : config["parameters"].items())
      hosts::apply_setting(name, value.at("string_value"), options_);
  }

  bool is_batched() const { return is_batched_; }

  std::shared_ptr<const outpace_engine> engine_on(const std::string& device) {
    const std::lock_guard lock(mutex_);
    std::shared_ptr<const outpace_engine>& engine = engines_[device];
    if (engine) return engine;
    options_.engine.device = parse_device(device);
    engine = api::build(file_, &options_);
    for (const std::string& note : engine->notes)
      discard(TRITONSERVER_LogMessage(Level::info, "outpace", 0, note.c_str()));
    return engine;
  }

 private:
  ModelFile file_;
  outpace_options options_;
  bool is_batched_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const outpace_engine>> engines_;
};

ServedModel* state_of(ModelHandle* model) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelState(model, &state));
  return static_cast<ServedModel*>(state);
}

Instance* state_of(InstanceHandle* instance) {
  void* state = nullptr;
  check(TRITONBACKEND_ModelInstanceState(instance, &state));
  return static_cast<Instance*>(state);
}

std::string device_of(InstanceHandle* instance) {
  InstanceKind kind = InstanceKind::automatic;
  int32_t gpu = 0;
  check(TRITONBACKEND_ModelInstanceKind(instance, &kind));
  check(TRITONBACKEND_ModelInstanceDeviceId(instance, &gpu));
  if (kind == InstanceKind::gpu) return fmt::format("cuda:{}", gpu);
  return kind == InstanceKind::cpu ? "cpu" : "auto";
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

Failure* TRITONBACKEND_ModelInitialize(ModelHandle* model) {
  return guarded([&] { check(TRITONBACKEND_ModelSetState(model, new ServedModel(model))); });
}

Failure* TRITONBACKEND_ModelFinalize(ModelHandle* model) {
  return guarded([&] { delete state_of(model); });
}

Failure* TRITONBACKEND_ModelInstanceInitialize(InstanceHandle* instance) {
  return guarded([&] {
    ModelHandle* handle = nullptr;
    check(TRITONBACKEND_ModelInstanceModel(instance, &handle));
    ServedModel& model = *state_of(handle);
    check(TRITONBACKEND_ModelInstanceSetState(
        instance, new Instance(instance, model.engine_on(device_of(instance)), model.is_batched())));
  });
}

Failure* TRITONBACKEND_ModelInstanceFinalize(InstanceHandle* instance) {
  return guarded([&] { delete state_of(instance); });
}

Failure* TRITONBACKEND_ModelInstanceExecute(InstanceHandle* instance, RequestHandle** requests,
                                            uint32_t count) {
  return guarded([&] { state_of(instance)->execute({requests, count}); });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace outpace::triton
