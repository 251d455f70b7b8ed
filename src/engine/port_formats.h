#pragma once

#include <map>
#include <string>
#include <vector>

#include "engine/model_file.h"

namespace outpace {

// How a pixel's byte becomes the model's number: (byte / 255 * white - mean) / deviation.
struct PixelScaling {
  double white = 1;
  std::vector<double> means = {0}, deviations = {1};  // one for all channels, or one for each

  // Fails unless there is a finite number for each of so many channels.
  std::vector<double> factors(int64_t channels) const;
  std::vector<double> shifts(int64_t channels) const;
};

// The types and layouts in which an engine takes and gives what its model has as floats. Each is TYPE or
// TYPE:LAYOUT, by a port's name, or by the empty name for all ports of floats. The types are float32,
// float16, bfloat16 and, for an image, uint8. The layout hwc moves the second axis to the end, and chw
// changes nothing.
struct PortFormats {
  std::map<std::string, std::string> inputs, outputs;
  PixelScaling pixels;  // of uint8 inputs
};

// Adds the conversions to the model, where they fuse with its first and last steps. Ports keep their names.
void apply_formats(ModelFile& model, const PortFormats& formats);

}  // namespace outpace
