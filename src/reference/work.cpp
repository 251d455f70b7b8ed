#include "reference/work.h"

#include <algorithm>
#include <numeric>

#include "base/memory.h"
#include "base/model_limits.h"
#include "reference/evaluator.h"

namespace outpace {
namespace {

// For each stored byte: enough to unpack 2-bit weights step by step, and to merge an adapter into them.
constexpr double kBytesForAStoredByte = 256, kWorkForAStoredByte = 1024;

double elements_of(const Node& node) { return static_cast<double>(element_count(node.shape)); }

double bytes_of(const Node& node) { return elements_of(node) * size_of(node.dtype); }

double stored_bytes_read_by(const Graph& graph, const std::vector<NodeId>& computed) {
  std::vector<bool> counted(graph.size());
  double bytes = 0;
  for (const NodeId id : computed) {
    for (const NodeId operand : operands_of(graph, graph[id])) {
      if (graph[operand].kind == Kind::constant && !counted[operand]) bytes += bytes_of(graph[operand]);
      counted[operand] = true;
    }
  }
  return bytes;
}

}  // namespace

double work_of_node(const Graph& graph, const Node& node) {
  const auto operand = [&](int index) -> const Node& { return graph[node.inputs[index]]; };
  const auto extent = [](int64_t value) { return static_cast<double>(std::max<int64_t>(value, 1)); };
  switch (node.kind) {
    case Kind::input:
    case Kind::constant: return 0;
    case Kind::matmul: return elements_of(node) * extent(operand(0).shape.back());
    case Kind::conv: return elements_of(node) * elements_of(operand(1)) / extent(operand(1).shape[0]);
    case Kind::attention: return (elements_of(operand(0)) + elements_of(node)) * extent(operand(1).shape[2]);
    case Kind::fourier: return elements_of(node) * extent(operand(0).shape[1]);
    case Kind::suppress: return elements_of(operand(1));
    default: return elements_of(node);
  }
}

double work_of(const Graph& graph) {
  double work = 0;
  for (const Node& node : graph.nodes) work += work_of_node(graph, node);
  return work;
}

void require_foldable(const Graph& graph, const std::vector<NodeId>& computed) {
  double bytes = 0, work = 0;
  const Node* largest = nullptr;
  for (const NodeId id : computed) {
    const Node& node = graph[id];
    if (node.kind == Kind::constant || node.kind == Kind::reshape) continue;
    bytes += bytes_of(node);
    work += work_of_node(graph, node);
    if (largest == nullptr || bytes_of(node) > bytes_of(*largest)) largest = &node;
  }
  if (largest == nullptr || (bytes <= kMostConstantBytes && work <= kMostConstantWork)) return;
  const double stored = stored_bytes_read_by(graph, computed);
  require_within_limit(bytes <= kMostConstantBytes + kBytesForAStoredByte * stored,
                       "the model's constants would fold to {}, and the limit is {}. The largest is {} {}",
                       byte_count(static_cast<int64_t>(std::min<double>(bytes, kMostPlanTotal))),
                       byte_count(kMostConstantBytes), name_of(largest->dtype), to_string(largest->shape));
  require_within_limit(work <= kMostConstantWork + kWorkForAStoredByte * stored,
                       "folding the model's constants would take {:.1e} operations, and the limit is 2^40",
                       work);
}

void require_foldable(const Graph& graph) {
  std::vector<NodeId> all(graph.size());
  std::iota(all.begin(), all.end(), 0);
  require_foldable(graph, all);
}

}  // namespace outpace
