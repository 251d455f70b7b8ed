#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/printable.h"
#include "onnx/import/importer.h"

namespace outpace::onnx {

// Collects a model's unsupported nodes, each once, so that a user learns of them all together.
class Refusals {
 public:
  explicit Refusals(const Source& source) : source_(source) {}

  void add(const SourceNode& node, const std::string& reason);
  // Adds the node if its operator is unknown, and likewise the nodes in its subgraphs or its function.
  void add_unknown_operators(const SourceNode& node);
  void add_unknown_operators(const SourceGraph& graph);

  const std::vector<UnsupportedNode>& nodes() const { return nodes_; }
  std::string message() const;

 private:
  const Source& source_;
  std::vector<UnsupportedNode> nodes_;
  std::set<const SourceNode*> listed_;
  std::set<const SourceGraph*> searched_;
};

}  // namespace outpace::onnx
