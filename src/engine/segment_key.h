#pragma once

#include <string>
#include <unordered_set>

#include "ir/graph.h"
#include "onnx/format/source.h"

namespace outpace {

// Gives the segments of one model equal keys if, and only if, one program serves both.
class SegmentKeys {
 public:
  // The source must outlive the keys, because its tensors are known by their addresses.
  explicit SegmentKeys(const onnx::Source& source);

  std::string of(const Graph& graph) const;

 private:
  void add_tensors(const onnx::SourceGraph& graph);

  std::unordered_set<const std::byte*> stored_;
};

}  // namespace outpace
