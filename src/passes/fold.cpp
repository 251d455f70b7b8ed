#include "passes/fold.h"

#include <algorithm>

#include "base/files.h"
#include "base/mappings.h"
#include "base/parallel.h"
#include "base/ranges.h"
#include "ir/constant_cache.h"
#include "passes/values.h"
#include "reference/evaluator.h"
#include "reference/work.h"

namespace outpace::passes {
namespace {

constexpr int64_t kElementsWorthThreads = 1 << 16;

const Shape& compact_shape(const Graph& graph, NodeId id) {
  while (graph[id].kind == Kind::broadcast) id = graph[id].inputs[0];
  return graph[id].shape;
}

bool reads_part_of_table(const Graph& graph, const Node& node) {
  if (node.kind != Kind::slice && node.kind != Kind::gather) return false;
  const Shape& table = compact_shape(graph, node.inputs[0]);
  const int64_t size = element_count(table);
  return size > kSmallConstantSize && std::ranges::max(table) < size;
}

bool is_outer_map(const Graph& graph, const Node& node) {
  const auto is_repeated = [&](NodeId input) { return graph[input].kind == Kind::broadcast; };
  if (node.kind != Kind::map || !std::ranges::all_of(node.inputs, is_repeated)) return false;
  Shape joint(node.rank(), 1);
  for (const NodeId input : node.inputs)
    std::ranges::transform(joint, compact_shape(graph, input), joint.begin(), std::ranges::max);
  return std::ranges::none_of(node.inputs,
                              [&](NodeId input) { return compact_shape(graph, input) == joint; });
}

bool is_read_in_place(Kind kind) {
  return kind == Kind::broadcast || kind == Kind::permute || kind == Kind::slice;
}

bool needs_no_step(Kind kind) { return kind == Kind::map || kind == Kind::gather || is_view(kind); }

// The computed constants that the rest of the graph reads, directly or through what is left to run time.
std::vector<bool> wanted_constants(const Graph& graph, bool defers_shape_constants) {
  const std::vector<bool> constant = constant_nodes(graph);
  std::vector<NodeId> stored(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id)
    stored[id] = is_read_in_place(graph[id].kind) ? stored[graph[id].inputs[0]] : id;
  ShapeDependence dependence;
  std::vector<bool> wanted(graph.size()), at_run_time(graph.size());
  const auto want = [&](NodeId id, bool as_weights) {
    if (!constant[id]) return;
    id = stored[id];
    if (defers_shape_constants && !as_weights && needs_no_step(graph[id].kind) &&
        dependence.is_likely(graph, id)) {
      at_run_time[id] = true;
    } else {
      wanted[id] = graph[id].kind != Kind::constant;
    }
  };
  for (const Port& output : graph.outputs) want(output.node, false);
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (constant[id] && (!at_run_time[id] || wanted[id])) continue;
    for (const NodeId input : node.inputs) want(input, node.kind == Kind::conv || node.kind == Kind::matmul);
  }
  return wanted;
}

void make_constant(Node& node, Tensor tensor) {
  node.kind = Kind::constant;
  node.inputs.clear();
  node.attributes = std::move(tensor);
}

// Evaluates nodes in waves of those that are independent, and frees each after its last reader.
class Evaluation {
 public:
  Evaluation(const Graph& graph, const std::vector<NodeId>& wanted) : graph_(graph), tensors_(graph.size()) {
    std::vector<int> readers(graph.size());
    for (const NodeId id : wanted) readers[id] = 1;
    std::vector<NodeId> needed;
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
      if (readers[id] == 0) continue;
      needed.push_back(id);
      for (const NodeId input : operands(id)) ++readers[input];
    }
    require_foldable(graph, needed);
    for (const std::vector<NodeId>& wave : waves(readers)) {
      evaluate_wave(wave);
      for (const NodeId id : wave) {
        for (const NodeId input : operands(id)) {
          if (--readers[input] == 0) tensors_[input] = {};
        }
      }
    }
  }

  const Tensor& operator[](NodeId id) const { return tensors_[id]; }

 private:
  std::vector<NodeId> operands(NodeId id) const { return operands_of(graph_, graph_[id]); }

  std::vector<std::vector<NodeId>> waves(const std::vector<int>& readers) const {
    std::vector<std::vector<NodeId>> result;
    std::vector<size_t> depth(graph_.size());
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (readers[id] == 0) continue;
      for (const NodeId input : operands(id)) depth[id] = std::max(depth[id], depth[input] + 1);
      result.resize(std::max(result.size(), depth[id] + 1));
      result[depth[id]].push_back(id);
    }
    return result;
  }

  void evaluate_wave(const std::vector<NodeId>& wave) {
    int64_t elements = 0;
    for (const NodeId id : wave) {
      if (graph_[id].kind == Kind::constant || graph_[id].kind == Kind::reshape) continue;
      elements += std::min(element_count(graph_[id].shape), kElementsWorthThreads);
    }
    const int64_t nodes_per_task = elements < kElementsWorthThreads ? std::ssize(wave) : 1;
    parallel_ranges(std::ssize(wave), nodes_per_task, [&](int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) tensors_[wave[index]] = evaluated(wave[index]);
    });
  }

  Tensor evaluated(NodeId id) const {
    std::vector<Tensor> inputs;
    for (const NodeId input : operands(id)) inputs.push_back(tensors_[input]);
    return evaluate_node(graph_[id], inputs);
  }

  const Graph& graph_;
  std::vector<Tensor> tensors_;
};

void spill_large_ones(std::vector<Tensor>& tensors) {
  constexpr int64_t kLeastOfOne = 64 << 10, kLeastInAll = 16 << 20;
  std::vector<Tensor*> large;
  int64_t bytes = 0;
  for (Tensor& tensor : tensors) {
    if (tensor.byte_size() >= kLeastOfOne && !is_in_mapping(tensor.content()))
      bytes += large.emplace_back(&tensor)->byte_size();
  }
  if (bytes < kLeastInAll) return;
  const std::vector<Bytes> copies =
      spilled_to_disk(transformed(large, [](const Tensor* tensor) { return tensor->content(); }));
  for (size_t index = 0; index < copies.size(); ++index) {
    auto* const elements = reinterpret_cast<std::byte*>(const_cast<char*>(copies[index].view.data()));
    *large[index] = Tensor(large[index]->dtype(), large[index]->shape(), {copies[index].owner, elements});
  }
}

}  // namespace

bool ShapeDependence::is_likely(const Graph& graph, NodeId id) {
  while (likely_.size() <= id) {
    const Node& node = graph.nodes[likely_.size()];
    const bool inherits = std::ranges::any_of(node.inputs, [&](NodeId input) { return likely_[input]; });
    likely_.push_back((inherits || reads_part_of_table(graph, node) || is_outer_map(graph, node)) &&
                      element_count(node.shape) > 1);
  }
  return likely_[id];
}

Graph fold_constants(Graph graph, const OptimizeOptions& options) {
  const std::vector<bool> wanted = wanted_constants(graph, options.defers_shape_constants);
  ConstantCache* const cache = options.constants;
  ConstantKeys keys;
  std::vector<NodeId> missing;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!wanted[id]) continue;
    Node& node = graph.nodes[id];
    std::optional<Tensor> found;
    if (cache != nullptr) found = cache->find(keys.of(graph, id), node.dtype, node.shape);
    if (found) {
      make_constant(node, std::move(*found));
    } else {
      missing.push_back(id);
    }
  }
  if (!missing.empty()) {
    std::vector<Tensor> results =
        transformed(missing, [evaluation = Evaluation(graph, missing)](NodeId id) { return evaluation[id]; });
    if (options.spills_constants) spill_large_ones(results);
    for (size_t index = 0; index < missing.size(); ++index) {
      const Fingerprint key = keys.of(graph, missing[index]);
      make_constant(graph.nodes[missing[index]],
                    cache != nullptr ? cache->share(key, results[index]) : results[index].known_as(key));
    }
  }
  return without_unused_nodes(std::move(graph));
}

void share_constants(Graph& graph, ConstantCache& cache) {
  for (Node& node : graph.nodes) {
    if (node.kind == Kind::constant && node.as<Tensor>().size() > 0)
      node.attributes = cache.share(node.as<Tensor>().identity(), node.as<Tensor>());
  }
}

}  // namespace outpace::passes
