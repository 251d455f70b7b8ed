#pragma once

#include <string>
#include <vector>

#include "build/built_engine.h"
#include "destinations.h"
#include "measure/traffic.h"
#include "picture_inputs.h"
#include "verify/test_folder.h"

namespace outpace::cli {

struct LoadedModel : BuiltEngine {
  DataSet data;
  bool is_generated = false, is_engine_file = false;
  PictureRecipe pictures;

  // Timed runs report no index out of range. This one comes after them, so that theirs is the first call.
  void check_indices() const;
  // Over the samples, or else over the engine's ranges, if it has any.
  std::optional<Traffic> traffic(const std::vector<std::string>& samples) const;
};

// The files of a --samples folder, by name. There are none without a folder.
std::vector<std::string> sample_files(const std::string& folder);

// For EngineOptions::read_samples. The files count as read from now on.
std::function<std::vector<Sample>(const onnx::Source&)> sample_reader(const std::string& folder,
                                                                      const PictureRecipe& pictures = {});

// Builds the engine and prints its notes. The data comes from the --input arguments, else from a test
// folder's first data set unless shapes are given, else it is generated. The destinations are checked
// before the build.
LoadedModel load_with_data(const std::string& path, const std::vector<std::string>& inputs,
                           EngineOptions options, const PictureRecipe& pictures,
                           const Destinations& destinations, const std::vector<std::string>& samples = {});

}  // namespace outpace::cli
