#pragma once

#include <string>
#include <vector>

#include "engine/port_formats.h"
#include "engine/signature.h"

namespace outpace::cli {

// How pictures become an input.
struct PictureRecipe {
  std::string fit = "stretch";  // or crop, or pad
  bool is_bgr = false;
  PixelScaling scaling;  // for an input of floats
  InputShapes shapes;    // for extents that the model leaves open, which are otherwise the first picture's
};

// The file itself if it is a picture, those of a folder by name, and otherwise none.
std::vector<std::string> pictures_at(const std::string& path);

// The first input that can take pictures, apart from those that are `given`.
const onnx::ValueInfo& picture_port(const Signature& signature, const std::vector<NamedTensor>& given);

// How many pictures a call takes, or one if that is open.
int64_t batch_of(const onnx::ValueInfo& port, const PictureRecipe& recipe);

// One batch. Fewer pictures than a fixed batch are repeated.
Tensor picture_batch(const std::vector<std::string>& paths, const onnx::ValueInfo& port,
                     const PictureRecipe& recipe);

// What is done to the pictures, as a note.
std::string describe(const onnx::ValueInfo& port, const PictureRecipe& recipe);

}  // namespace outpace::cli
