#include "loading.h"

#include "common_arguments.h"
#include "console.h"
#include "engine/execution_context.h"
#include "engine/initializers.h"
#include "measure/benchmark.h"

namespace outpace::cli {

LoadedModel load_with_data(const std::string& path, const std::vector<std::string>& inputs,
                           EngineOptions options, const Destinations& destinations) {
  ModelFile model = read_model_file(path);
  const std::vector<std::string> data_sets = data_sets_in(path);
  std::optional<DataSet> data;
  if (!inputs.empty()) {
    data = {.inputs = read_inputs(inputs, Signature(model.source))};
  } else if (!data_sets.empty() && options.shapes.empty()) {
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
  BuiltEngine built = build_engine(std::move(model), std::move(options), samples);
  print_notes(built.notes);
  if (!data) data = {.inputs = sample_inputs_for(*built.engine)};
  return {std::move(built), std::move(*data), samples.empty()};
}

void LoadedModel::check_indices() const {
  if (!is_generated) ExecutionContext(engine).run(data.inputs);
}

}  // namespace outpace::cli
