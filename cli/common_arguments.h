#pragma once

#include <optional>
#include <string>
#include <vector>

#include "command.h"
#include "engine/options.h"
#include "engine/signature.h"
#include "picture_inputs.h"

namespace outpace::cli {

// The options of every command that makes an engine.
class CommonArguments {
 public:
  std::vector<Argument> for_planning();
  std::vector<Argument> for_building();  // those, and the options of a back end

  EngineOptions engine_options() const;
  PictureRecipe pictures() const;
  const std::string& samples_folder() const { return samples_; }
  std::vector<std::string> further_arguments() const;  // for plug-ins and pictures, as they were given

 private:
  std::string device_ = "auto", precision_, cache_folder_, samples_;
  std::string fit_ = "stretch", means_ = "0", deviations_ = "1";
  std::optional<double> max_error_, white_;
  std::vector<std::string> shapes_, disabled_, pinned_, plugins_;
  int threads_ = 0;
  bool no_tune_ = false, no_cache_ = false, no_check_ = false, is_bgr_ = false;
};

std::set<std::string> split_at_commas(const std::vector<std::string>& lists);

InputShapes first_shapes(const EngineOptions& options);  // or the top of the first range, or none

Argument model_argument(std::string& path);
Argument input_argument(std::vector<std::string>& inputs);
Argument plugin_argument(std::vector<std::string>& paths);
Argument json_argument(std::string& path);
Argument html_argument(std::string& path);
Argument tolerance_argument(std::optional<double>& tolerance);

// Reads each [NAME=]FILE, which may also be a picture or a folder of them.
std::vector<NamedTensor> read_inputs(const std::vector<std::string>& arguments, const Signature& signature,
                                     const PictureRecipe& pictures);

// The same for one batch of pictures. The first call says in a note what is done to them.
NamedTensor read_pictures(const std::vector<std::string>& paths, const onnx::ValueInfo& port,
                          const PictureRecipe& pictures);

}  // namespace outpace::cli
