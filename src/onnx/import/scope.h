#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "onnx/import/ops/control_context.h"

namespace outpace::onnx {

// The nodes of a graph that are to be imported, in order.
class Schedule {
 public:
  Schedule(const SourceGraph& graph, std::vector<int> order) : graph_(graph), order_(std::move(order)) {}

  size_t size() const { return order_.size(); }
  int index_at(size_t position) const { return order_[position]; }
  const SourceNode& operator[](size_t position) const { return graph_.nodes[order_[position]]; }

  // Each name with the last position that reads it, the latest first. Outputs are read at the end.
  const std::vector<std::pair<std::string, size_t>>& last_reads();
  bool reads(const std::string& name);

 private:
  const SourceGraph& graph_;
  std::vector<int> order_;
  std::vector<std::pair<std::string, size_t>> last_reads_;
};

// The result of a node that was refused or blocked.
struct Missing {};

// The names of one graph or function body. An initializer becomes a node when it is first read.
struct Scope {
  Scope* outer = nullptr;  // a subgraph sees the names around it, and a function does not
  int64_t opset = 0;
  AttributeViews caller_attributes;
  std::string origin_prefix;
  int depth = 0;
  std::unordered_map<std::string_view, std::variant<Missing, Binding, const StoredTensor*>> names;

  Scope* caller = nullptr;
  Schedule* schedule = nullptr;
  size_t position = 0;
  std::optional<std::vector<Value>> live;  // kept while the position stays, since a loop asks many times

  void move_to(size_t next);
  // The values that the current node or a later one reads.
  const std::vector<Value>& live_values();
};

}  // namespace outpace::onnx
