#pragma once

#include <string>
#include <vector>

#include "engine/segment_store.h"

// What can be said of a model for given shapes, without the values of its inputs.
namespace outpace {

struct OutlinedSegment {
  std::string key;
  Graph graph;
  RangeChecks checks;
};

// A model with no cuts has one segment.
struct Outline {
  std::vector<OutlinedSegment> segments;  // each once
  std::vector<Cut> cuts;
};

onnx::Checked checked_with(const EngineOptions& options);

// The segments that do not depend on a size that is read back: those before the first read, both branches of
// an If, and the iterations of a loop. Their stages go into the store.
Outline outline_of(const onnx::Source& source, const InputShapes& shapes, SegmentStore& store,
                   onnx::Checked checked);

// The cuts on a few paths with made-up sizes and conditions. Other values may lead to further ones.
std::vector<Cut> likely_cuts(const onnx::Source& source, const InputShapes& shapes);

// Adds those of a stage that are not listed yet.
void list_cuts(const onnx::Wiring& wiring, int next_step, std::vector<Cut>& cuts);

}  // namespace outpace
