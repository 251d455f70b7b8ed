#pragma once

#include <string>
#include <vector>

#include "engine/model_file.h"
#include "engine/signature.h"

// ONNX's test layout: model.onnx beside test_data_set_K/{input,output}_N.pb.
namespace outpace {

struct DataSet {
  std::string name;
  std::vector<NamedTensor> inputs;
  std::vector<Tensor> outputs;  // in graph order
};

// The paths of a folder's data sets, by ascending K. Empty if `folder` is not a folder.
std::vector<std::string> data_sets_in(const std::string& folder);

DataSet read_data_set(const std::string& path, const onnx::Source& source);

}  // namespace outpace
