#include "loading.h"

#include <filesystem>
#include "base/ranges.h"
#include "base/read_log.h"
#include "common_arguments.h"
#include "console.h"
#include "engine/execution_context.h"
#include "engine/initializers.h"
#include "measure/benchmark.h"
#include "picture.h"

namespace outpace::cli {
namespace {

std::vector<NamedTensor> read_sample(const std::string& path, const onnx::Source& source,
                                     const PictureRecipe& pictures) {
  std::error_code unreadable;
  return std::filesystem::is_directory(path, unreadable) ? read_data_set(path, source).inputs
                                                         : read_inputs({path}, Signature(source), pictures);
}

// As many at a time as the model takes.
std::vector<Sample> picture_samples(const std::vector<std::string>& paths, const Signature& signature,
                                    const PictureRecipe& pictures) {
  const onnx::ValueInfo& port = picture_port(signature, {});
  const int64_t batch = batch_of(port, pictures);
  std::vector<Sample> samples;
  for (int64_t first = 0; first < std::ssize(paths); first += batch)
    samples.push_back(
        {read_pictures({paths.begin() + first, paths.begin() + std::min(first + batch, std::ssize(paths))},
                       port, pictures)});
  return samples;
}

}  // namespace

std::vector<std::string> sample_files(const std::string& folder) {
  if (folder.empty()) return {};
  std::vector<std::string> paths = data_sets_in(folder);
  if (!paths.empty()) return paths;
  std::error_code unreadable;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
    const std::string extension = entry.path().extension();
    const bool is_hidden = entry.path().filename().string().starts_with('.');
    if (!is_hidden && (extension == ".npy" || extension == ".npz" || extension == ".pb"))
      paths.push_back(entry.path());
  }
  if (paths.empty()) paths = pictures_at(folder);
  if (paths.empty())
    fail(ErrorKind::bad_input,
         "'{}' is not a folder with a .npy, .npz, .pb, JPEG or PNG file, or a test data set, for each call.",
         folder);
  std::ranges::sort(paths);
  return paths;
}

std::function<std::vector<Sample>(const onnx::Source&)> sample_reader(const std::string& folder,
                                                                      const PictureRecipe& pictures) {
  const std::vector<std::string> paths = sample_files(folder);
  std::ranges::for_each(paths, ReadLog::note);
  note_data_sets(folder);
  return [paths, pictures](const onnx::Source& source) {
    if (!paths.empty() && is_picture_name(paths[0]))
      return picture_samples(paths, Signature(source), pictures);
    return transformed(paths, [&](const std::string& path) { return read_sample(path, source, pictures); });
  };
}

std::optional<Traffic> LoadedModel::traffic(const std::vector<std::string>& samples) const {
  if (samples.empty())
    return engine->options().ranges.empty() ? std::nullopt : std::optional(time_ranges(engine));
  auto next = samples.begin();
  return time_traffic(engine, "the samples", [&] {
    return next == samples.end() ? std::nullopt
                                 : std::optional(read_sample(*next++, engine->source(), pictures));
  });
}

LoadedModel load_with_data(const std::string& path, const std::vector<std::string>& inputs,
                           EngineOptions options, const PictureRecipe& pictures,
                           const Destinations& destinations, const std::vector<std::string>& sample_paths) {
  ModelFile model = read_model_file(path);
  const std::vector<std::string> data_sets = data_sets_in(path);
  std::optional<DataSet> data;
  if (!inputs.empty()) {
    data = {.inputs = read_inputs(inputs, Signature(model.source), pictures)};
  } else if (!sample_paths.empty()) {
    data = {.inputs = read_sample(sample_paths[0], model.source, pictures)};
  } else if (!data_sets.empty() && options.shapes.empty() && options.ranges.empty()) {
    data = read_data_set(data_sets.front(), model.source);
  }
  note_data_sets(path);
  destinations.check();
  std::vector<Sample> samples;
  if (data) {
    require_overrides(model.source, data->inputs);
    options = declaring_shapes_of(data->inputs, model, options);
    samples = {data->inputs};
  }
  const bool is_engine_file = model.saved.has_value();
  BuiltEngine built = build_engine(std::move(model), std::move(options), samples);
  print_notes(built.notes);
  if (!data) data = {.inputs = sample_inputs_for(*built.engine)};
  return {std::move(built), std::move(*data), samples.empty(), is_engine_file, pictures};
}

void LoadedModel::check_indices() const {
  if (!is_generated) ExecutionContext(engine).run(data.inputs);
}

}  // namespace outpace::cli
