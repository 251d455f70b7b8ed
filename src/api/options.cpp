#include "api/options.h"

#include <cstring>

#include "api/status.h"
#include "api/tensors.h"
#include "engine/pipeline.h"
#include "plugin/registry.h"

namespace outpace::api {
namespace {

template <typename Change>
outpace_status change(outpace_options* options, const Change& apply) {
  return guarded([&] {
    given(options, "the options");
    apply();
  });
}

template <typename Item>
Item& existing_or_next(std::vector<Item>& items, size_t number, std::string_view noun) {
  if (number > items.size()) {
    fail(ErrorKind::bad_input, "{0} {1} is given before {0} {2}. Number them from 0.", noun, number,
         items.size());
  }
  return number == items.size() ? items.emplace_back() : items[number];
}

Tensor copy_of(const outpace_tensor& tensor, std::string_view role, const std::string& name) {
  const CallerTensor original(tensor, role, name);
  original.require_data();
  if (tensor.memory != OUTPACE_HOST) original.refuse("must be on the host");
  const Tensor dense = original.dense_on_host();
  Tensor copy(dense.dtype(), dense.shape());
  if (copy.size() > 0) std::memcpy(copy.bytes(), dense.bytes(), copy.byte_size());
  return copy;
}

std::string text_or_empty(const char* text) { return text != nullptr ? text : ""; }

}  // namespace

extern "C" {

outpace_status outpace_options_create(outpace_options** options) {
  return create(options, [] { return std::make_unique<outpace_options>(); });
}

void outpace_options_destroy(outpace_options* options) { delete options; }

outpace_status outpace_options_set_device(outpace_options* options, const char* device) {
  return change(options, [&] { options->engine.device = parse_device(given(device, "the device")); });
}

outpace_status outpace_options_set_precision(outpace_options* options, const char* precision) {
  return change(options, [&] { set_precision(given(precision, "the precision"), options->engine); });
}

outpace_status outpace_options_set_max_error(outpace_options* options, double error) {
  return change(options, [&] {
    if (!(error >= 0)) fail(ErrorKind::bad_input, "the limit of the error cannot be {}.", error);
    options->engine.max_error = error;
  });
}

outpace_status outpace_options_set_threads(outpace_options* options, int threads) {
  return change(options, [&] { options->engine.threads = threads; });
}

outpace_status outpace_options_set_tuning(outpace_options* options, int tune) {
  return change(options, [&] { options->engine.tune = tune != 0; });
}

outpace_status outpace_options_set_seed(outpace_options* options, uint64_t seed) {
  return change(options, [&] { options->engine.seed = seed; });
}

outpace_status outpace_options_set_cache_folder(outpace_options* options, const char* folder) {
  return change(options,
                [&] { options->engine.cache = folder != nullptr ? DiskCache(folder) : DiskCache(); });
}

outpace_status outpace_options_set_data_folder(outpace_options* options, const char* folder) {
  return change(options, [&] { options->data_folder = text_or_empty(folder); });
}

outpace_status outpace_options_set_progress(outpace_options* options, outpace_progress progress, void* user) {
  return change(options, [&] {
    options->progress = progress;
    options->user = user;
  });
}

outpace_status outpace_options_set_interrupt(outpace_options* options, outpace_interrupt interrupt,
                                             void* user) {
  return change(options, [&] { options->interrupt = {interrupt, user}; });
}

outpace_status outpace_options_set_shape(outpace_options* options, size_t set, const char* name,
                                         const int64_t* shape, size_t rank) {
  return outpace_options_set_shape_range(options, set, name, shape, shape, rank);
}

outpace_status outpace_options_set_shape_range(outpace_options* options, size_t set, const char* name,
                                               const int64_t* lowest, const int64_t* highest, size_t rank) {
  return change(options, [&] {
    std::pair ends(shape_from(lowest, rank), shape_from(highest, rank));
    ShapeRange& range = existing_or_next(options->shape_sets, set, "set");
    std::tie(range.lowest[text_or_empty(name)], range.highest[text_or_empty(name)]) = std::move(ends);
  });
}

outpace_status outpace_options_set_plan_memory(outpace_options* options, size_t bytes) {
  return change(options, [&] {
    options->engine.plan_memory = static_cast<int64_t>(std::min<size_t>(bytes, INT64_MAX));
  });
}

outpace_status outpace_options_disable(outpace_options* options, const char* optimization) {
  return change(options, [&] {
    check_optimization_names({given(optimization, "the optimization")});
    options->engine.disabled.insert(optimization);
  });
}

outpace_status outpace_options_set_precision_check(outpace_options* options, int check) {
  return change(options, [&] { options->engine.check_precision = check != 0; });
}

outpace_status outpace_options_pin(outpace_options* options, const char* pattern) {
  return change(options, [&] { options->engine.float32.pinned.insert(given(pattern, "the pattern")); });
}

outpace_status outpace_options_add_sample(outpace_options* options, size_t sample, const char* name,
                                          const outpace_tensor* tensor) {
  return change(options, [&] {
    NamedTensor copy = {text_or_empty(name),
                        copy_of(*given(tensor, "the sample"), "sample", text_or_empty(name))};
    existing_or_next(options->samples, sample, "sample").push_back(std::move(copy));
  });
}

outpace_status outpace_options_set_initializer(outpace_options* options, const char* name,
                                               const outpace_tensor* tensor) {
  return change(options, [&] {
    const std::string text = given(name, "the name");
    options->initializers[text] =
        onnx::StoredTensor::of(text, copy_of(*given(tensor, "the tensor"), "initializer", text));
  });
}

outpace_status outpace_options_add_weights(outpace_options* options, const char* path) {
  return change(options, [&] { options->weight_files.emplace_back(given(path, "the path")); });
}

outpace_status outpace_options_set_input_format(outpace_options* options, const char* name,
                                                const char* format) {
  return change(options,
                [&] { options->formats.inputs[name != nullptr ? name : ""] = given(format, "the format"); });
}

outpace_status outpace_options_set_output_format(outpace_options* options, const char* name,
                                                 const char* format) {
  return change(options,
                [&] { options->formats.outputs[name != nullptr ? name : ""] = given(format, "the format"); });
}

outpace_status outpace_options_set_pixel_scaling(outpace_options* options, double white, const double* means,
                                                 const double* deviations, size_t count) {
  return change(options, [&] {
    options->formats.pixels = {white,
                               {given(means, "the means"), means + count},
                               {given(deviations, "the deviations"), deviations + count}};
  });
}

outpace_status outpace_options_add_operator(outpace_options* options, const outpace_operator* definition) {
  return guarded([&] {
    // Adopted first, so that its data is released if the options are NULL.
    plugin::Operators more = plugin::with_operator(options != nullptr ? options->engine.operators : nullptr,
                                                   *given(definition, "the operator"));
    given(options, "the options")->engine.operators = std::move(more);
  });
}

outpace_status outpace_options_add_plugin(outpace_options* options, const char* path) {
  return change(options, [&] {
    options->engine.operators = plugin::with_plugin(options->engine.operators, given(path, "the path"));
  });
}

}  // extern "C"
}  // namespace outpace::api
