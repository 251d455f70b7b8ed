#pragma once

#include <string>

namespace outpace::onnx::wire {

// Where a model may keep its external data. A model from a stranger must not reach any other file.
struct DataFolder {
  std::string path;        // empty if there is none
  std::string model_file;  // empty if the model was given as bytes

  static DataFolder of(const std::string& model_file);

  // The file to open for a tensor's `location`, which may not exist. Fails if it is not the model's to read.
  std::string file_at(const std::string& location, const std::string& tensor) const;
};

}  // namespace outpace::onnx::wire
