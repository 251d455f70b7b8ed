#include "verify/onnxruntime.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>

#include "base/npy.h"
#include "onnx/format/writer.h"

namespace outpace {
namespace {

constexpr std::string_view kRunner =
#include "onnxruntime_runner.inc"
    ;

// A private folder with a model and its inputs, for one run of the script.
class OnnxruntimeJob {
 public:
  OnnxruntimeJob() : folder_(std::filesystem::temp_directory_path() / "outpace-XXXXXX") {
    if (mkdtemp(folder_.data()) == nullptr)
      fail(ErrorKind::bad_input, "the folder {} cannot be made: {}.", folder_, std::strerror(errno));
  }
  OnnxruntimeJob(const OnnxruntimeJob&) = delete;
  OnnxruntimeJob& operator=(const OnnxruntimeJob&) = delete;
  ~OnnxruntimeJob() {
    std::error_code ignored;
    std::filesystem::remove_all(folder_, ignored);
  }

  void run(const std::string& job, const onnx::Source& source, const std::vector<Tensor>& inputs, int gpu,
           int threads, double seconds) const {
    onnx::write_model(source, path("model.onnx"));
    for (size_t i = 0; i < inputs.size(); ++i) write_npy(path(fmt::format("input_{}.npy", i)), inputs[i]);
    write_file(path("runner.py"), {kRunner});
    const std::string named = environment("OUTPACE_PYTHON"), python = named.empty() ? "python3" : named;
    if (succeeds({python, path("runner.py"), job, folder_, std::to_string(gpu), std::to_string(threads),
                  std::to_string(seconds)}))
      return;
    std::string log(read("log").view);
    log.erase(log.find_last_not_of('\n') + 1);
    const std::string reason = log.empty() ? "it stopped without a message" : log.substr(log.rfind('\n') + 1);
    if (reason.starts_with("ModuleNotFoundError"))
      fail(ErrorKind::bad_input,
           "{} has no onnxruntime. Install it with pip, or name another Python in OUTPACE_PYTHON.", python);
    fail(ErrorKind::bad_input, "onnxruntime cannot run the model: {}", reason);
  }

  Bytes read(const std::string& name) const { return map_file(path(name)); }

 private:
  std::string path(const std::string& name) const { return folder_ + "/" + name; }

  bool succeeds(std::vector<std::string> command) const {
    std::vector<char*> words(command.size() + 1);
    std::ranges::transform(command, words.begin(), [](std::string& word) { return word.data(); });
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, path("log").c_str(), O_WRONLY | O_CREAT, 0600);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    pid_t child = 0;
    const int failure = posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (failure != 0) {
      fail(ErrorKind::bad_input,
           "{} cannot be started: {}. Name a Python with onnxruntime in OUTPACE_PYTHON.", command[0],
           std::strerror(failure));
    }
    int status = 0;
    return waitpid(child, &status, 0) == child && status == 0;
  }

  std::string folder_;
};

}  // namespace

std::vector<Tensor> outputs_of_onnxruntime(const onnx::Source& source, const std::vector<Tensor>& inputs) {
  const OnnxruntimeJob job;
  job.run("outputs", source, inputs, -1, 0, 0);
  std::vector<Tensor> outputs(source.graph.outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i)
    outputs[i] = parse_npy(job.read(fmt::format("output_{}.npy", i)).view);
  return outputs;
}

std::string times_of_onnxruntime(const Engine& engine, const std::vector<Tensor>& inputs, double seconds) {
  const OnnxruntimeJob job;
  const int gpu = engine.device_kind() == DeviceKind::cpu ? -1 : engine.options().device.ordinal;
  job.run("times", engine.source(), inputs, gpu, engine.options().threads, seconds);
  return std::string(job.read("times.json").view);
}

}  // namespace outpace
