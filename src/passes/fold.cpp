#include "passes/fold.h"

#include <algorithm>

#include "base/parallel.h"
#include "passes/rebuild.h"
#include "passes/values.h"
#include "reference/evaluator.h"

namespace outpace::passes {
namespace {

// The computed constants that the rest of the graph reads, directly or through strided views.
std::vector<bool> wanted_constants(const Graph& graph) {
  const std::vector<bool> constant = constant_nodes(graph);
  std::vector<bool> wanted(graph.size());
  const auto want = [&](NodeId id) {
    if (!constant[id]) return;
    while (graph[id].kind == Kind::broadcast || graph[id].kind == Kind::permute ||
           graph[id].kind == Kind::slice) {
      id = graph[id].inputs[0];
    }
    wanted[id] = graph[id].kind != Kind::constant;
  };
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!constant[id]) std::ranges::for_each(graph[id].inputs, want);
  }
  for (const Port& output : graph.outputs) want(output.node);
  return wanted;
}

// Evaluates nodes in waves of those that are independent, and frees each after its last reader.
class Evaluation {
 public:
  Evaluation(const Graph& graph, const std::vector<bool>& wanted) : graph_(graph), tensors_(graph.size()) {
    std::vector<int> readers(wanted.begin(), wanted.end());
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
      if (readers[id] == 0) continue;
      for (const NodeId input : operands(id)) ++readers[input];
    }
    for (const std::vector<NodeId>& wave : waves(readers)) {
      parallel_for(std::ssize(wave), [&](int64_t index) { tensors_[wave[index]] = evaluated(wave[index]); });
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

  Tensor evaluated(NodeId id) const {
    std::vector<Tensor> inputs;
    for (const NodeId input : operands(id)) inputs.push_back(tensors_[input]);
    return evaluate_node(graph_[id], inputs);
  }

  const Graph& graph_;
  std::vector<Tensor> tensors_;
};

}  // namespace

Graph fold_constants(const Graph& graph) {
  const std::vector<bool> wanted = wanted_constants(graph);
  const Evaluation evaluation(graph, wanted);
  Rebuild rebuild(graph);
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!wanted[id]) continue;
    rebuild.builder().set_origins(graph[id].origins);
    rebuild.replace(id, rebuild.builder().constant(evaluation[id]));
  }
  return rebuild.finish();
}

}  // namespace outpace::passes
