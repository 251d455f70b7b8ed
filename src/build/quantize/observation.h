#pragma once

#include <span>
#include <vector>

#include "build/quantize/layers.h"
#include "engine/signature.h"

namespace outpace {

// What the inputs of a group of layers hold, over the samples. Those of products are seen by channel, and
// those of convolutions as one channel.
struct GroupValues {
  int64_t channels = 1;
  std::vector<float> rows;      // a random choice of them
  std::vector<float> extremes;  // as rows too: the least and the greatest of each channel of the model's
  double all_rows = 0;
  double flops = 0;    // of the group's layers, in the mean run
  double results = 0;  // the most rows of all filters that one of them gave in a run
  bool is_finite = true;
};

struct Observation {
  std::vector<GroupValues> groups;
  double flops = 0;  // of all layers, in the mean run
};

Observation observe(const onnx::Source& source, const std::vector<Layer>& layers,
                    const std::vector<LayerGroup>& groups, std::span<const Sample> samples,
                    EngineOptions options);

}  // namespace outpace
