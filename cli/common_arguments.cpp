#include "common_arguments.h"

#include <algorithm>
#include <filesystem>
#include <mutex>
#include <sstream>

#include "console.h"
#include "engine/pipeline.h"
#include "engine/tensor_file.h"
#include "loading.h"
#include "plugin/registry.h"

namespace outpace::cli {
namespace {

namespace fs = std::filesystem;

constexpr int kMostThreads = 4096;

// Names and paths may both hold '=', so the model's own names decide where to split. Gives npos for a
// bare path.
size_t end_of_name(const std::string& argument, const Signature& signature) {
  for (size_t at = argument.rfind('='); at != std::string::npos && at > 0; at = argument.rfind('=', at - 1)) {
    const std::string name = argument.substr(0, at);
    if (signature.has_input(name) || signature.is_overridable(name)) return at;
  }
  std::error_code unreadable;
  if (fs::exists(argument, unreadable)) return std::string::npos;
  if (const size_t colon = argument.rfind(':'); signature.has_input(argument.substr(0, colon))) {
    fail(ErrorKind::bad_input, "there is no file '{}'. To name the input, write {}=FILE.", argument,
         argument.substr(0, colon));
  }
  // A mistyped name may hold '=' too, so the file decides.
  for (size_t at = argument.find('='); at != std::string::npos; at = argument.find('=', at + 1)) {
    if (fs::exists(argument.substr(at + 1), unreadable)) return at;
  }
  return std::string::npos;
}

std::vector<double> amounts_in(const std::string& option, const std::string& list) {
  std::vector<double> amounts;
  std::istringstream stream(list);
  for (std::string each; std::getline(stream, each, ',');) amounts.push_back(parse_amount(option, each));
  return amounts;
}

}  // namespace

std::set<std::string> split_at_commas(const std::vector<std::string>& lists) {
  std::set<std::string> names;
  for (const std::string& list : lists) {
    std::istringstream stream(list);
    for (std::string name; std::getline(stream, name, ',');) names.insert(name);
  }
  return names;
}

std::vector<Argument> CommonArguments::for_planning() {
  return {
      {"--device", "DEVICE", "auto, cpu, cuda or cuda:N; auto takes a usable GPU, or else the CPU", &device_},
      {"--precision", "PRECISION", "fp32, tf32, fp16, bf16, int8 or fp8; by default tf32, or else fp32",
       &precision_},
      {"--shape", "NAME:1x3x224x224", "An input's shape, or a range such as 1..8x1..512; repeatable",
       &shapes_},
      {"--keep-fp32", "NODE", "Keep a node, a module or a pattern with * in float32; repeatable", &pinned_},
      {"--disable", "NAME[,NAME]", "Switch optimizations off; an unknown name lists them all", &disabled_},
      plugin_argument(plugins_),
  };
}

std::vector<Argument> CommonArguments::for_building() {
  std::vector<Argument> arguments = for_planning();
  arguments.insert(
      arguments.end(),
      {{"--threads", "N", "CPU threads; by default all usable cores", &threads_},
       {"--no-tune", "", "Take the first guess for each step instead of timing the candidates", &no_tune_},
       {"--no-check", "", "Do not compare a tf32, fp16 or bf16 engine with float32, nor promote nodes",
        &no_check_},
       {"--samples", "DIR", "Real inputs, a file or data set for each call, to calibrate, check and time on",
        &samples_},
       {"--max-error", "ERROR", "What int8 and fp8 may change, relative to an output's spread; 0.2",
        &max_error_},
       {"--fit", "HOW", "Resize a picture by stretch, crop or pad; stretch", &fit_},
       {"--white", "VALUE", "What a picture's brightest byte becomes, before --mean and --std; 1", &white_},
       {"--mean", "R[,G,B]", "Subtract this from a picture's values; 0", &means_},
       {"--std", "R[,G,B]", "Then divide by this; 1", &deviations_},
       {"--bgr", "", "Give a picture's colours as blue, green and red", &is_bgr_},
       {"--no-cache", "", "Neither read nor write the cache of kernels and tactics", &no_cache_},
       {"--cache-dir", "DIR", "Where that cache is; 'outpace env' shows the default", &cache_folder_}});
  return arguments;
}

EngineOptions CommonArguments::engine_options() const {
  if (threads_ < 0 || threads_ > kMostThreads) {
    fail(ErrorKind::bad_input, "--threads takes 1 to {}, or 0 for all usable cores, not {}.", kMostThreads,
         threads_);
  }
  EngineOptions options{.device = parse_device(device_),
                        .threads = threads_,
                        .disabled = split_at_commas(disabled_),
                        .tune = !no_tune_,
                        .progress = show_progress,
                        .float32 = {.pinned = {pinned_.begin(), pinned_.end()}},
                        .check_precision = !no_check_,
                        .operators = plugin::load_plugins(plugins_)};
  for (ShapeRange& range : parse_shape_ranges(shapes_)) declare(std::move(range), options);
  check_optimization_names(options.disabled);
  if (!precision_.empty()) set_precision(precision_, options);
  if (max_error_) options.max_error = *max_error_;
  if (!samples_.empty()) options.read_samples = sample_reader(samples_, pictures());
  if (!no_cache_)
    options.cache = DiskCache(cache_folder_.empty() ? DiskCache::default_folder() : cache_folder_);
  return options;
}

PictureRecipe CommonArguments::pictures() const {
  if (fit_ != "stretch" && fit_ != "crop" && fit_ != "pad")
    fail(ErrorKind::bad_input, "--fit takes stretch, crop or pad, not '{}'.", fit_);
  PictureRecipe recipe{
      fit_, is_bgr_, {white_.value_or(1), amounts_in("--mean", means_), amounts_in("--std", deviations_)}};
  if (const std::vector<ShapeRange> ranges = parse_shape_ranges(shapes_); !ranges.empty())
    recipe.shapes = ranges[0].highest;
  return recipe;
}

std::vector<std::string> CommonArguments::further_arguments() const {
  const CommonArguments defaults;
  std::vector<std::string> words;
  for (const std::string& plugin : plugins_) words.insert(words.end(), {"--plugin", plugin});
  if (fit_ != defaults.fit_) words.insert(words.end(), {"--fit", fit_});
  if (means_ != defaults.means_) words.insert(words.end(), {"--mean", means_});
  if (deviations_ != defaults.deviations_) words.insert(words.end(), {"--std", deviations_});
  if (white_) words.insert(words.end(), {"--white", fmt::format("{}", *white_)});
  if (max_error_) words.insert(words.end(), {"--max-error", fmt::format("{}", *max_error_)});
  if (is_bgr_) words.emplace_back("--bgr");
  return words;
}

InputShapes first_shapes(const EngineOptions& options) {
  if (!options.shapes.empty()) return options.shapes.front();
  return options.ranges.empty() ? InputShapes() : options.ranges.front().highest;
}

Argument model_argument(std::string& path) {
  return {"MODEL", "", "An ONNX file, an engine file, or a folder with a model.onnx", &path, true};
}

Argument input_argument(std::vector<std::string>& inputs) {
  return {"-i,--input", "[NAME=]FILE",
          "A .npy, .npz, .pb, JPEG or PNG file, by name or in graph order; repeatable", &inputs};
}

Argument plugin_argument(std::vector<std::string>& paths) {
  return {"--plugin", "FILE", "A shared library of custom operators; repeatable", &paths};
}

Argument json_argument(std::string& path) {
  return {"--json", "FILE", "Also write the results as JSON", &path};
}

Argument html_argument(std::string& path) {
  return {"--html", "FILE", "Also write a page that needs no network", &path};
}

Argument tolerance_argument(std::optional<double>& tolerance) {
  return {"--tolerance", "ERROR",
          "The relative L2 error allowed; 1e-4 at fp32, 1e-2 at tf32 and fp16, 5e-2 at bf16", &tolerance};
}

NamedTensor read_pictures(const std::vector<std::string>& paths, const onnx::ValueInfo& port,
                          const PictureRecipe& pictures) {
  static std::once_flag noted;
  NamedTensor batch{port.name, picture_batch(paths, port, pictures)};
  std::call_once(noted, [&] { print_notes({describe(port, pictures)}); });
  return batch;
}

std::vector<NamedTensor> read_inputs(const std::vector<std::string>& arguments, const Signature& signature,
                                     const PictureRecipe& pictures) {
  std::vector<NamedTensor> inputs;
  for (const std::string& argument : arguments) {
    const size_t end = end_of_name(argument, signature);
    if (const std::vector<std::string> paths = pictures_at(argument.substr(end + 1)); !paths.empty()) {
      inputs.push_back(read_pictures(paths,
                                     end == std::string::npos
                                         ? picture_port(signature, inputs)
                                         : signature.inputs()[signature.position_of(argument.substr(0, end))],
                                     pictures));
    } else if (end == std::string::npos) {
      std::vector<std::string> notes;
      std::ranges::move(read_tensors(argument, signature.all_names(), notes), std::back_inserter(inputs));
      print_notes(notes);
    } else {
      const std::string name = argument.substr(0, end);
      // An archive would be blamed for a mistyped name.
      if (!signature.is_overridable(name)) signature.position_of(name);
      inputs.emplace_back(read_tensor_file(argument.substr(end + 1), {name})).name = name;
    }
  }
  return inputs;
}

}  // namespace outpace::cli
