#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/builder.h"

namespace outpace {

class ConstantCache;

// A constant of up to so many elements is cheap to compute and to read again for every shape.
constexpr int64_t kSmallConstantSize = 4096;

// The identities that the constant nodes of one graph would have if they were folded. Each follows from a
// node's operation and from its inputs' keys, so finding one computes nothing.
class ConstantKeys {
 public:
  const Fingerprint& of(const Graph& graph, NodeId id);

 private:
  Fingerprint derive(const Graph& graph, const Node& node) const;

  std::unordered_map<NodeId, Fingerprint> keys_;
};

// Evaluates, on demand and once each, the nodes of one builder that depend on no input. With a cache, a
// small result of large constants is computed once for all builders.
class ConstantFolding {
 public:
  explicit ConstantFolding(ConstantCache* cache = nullptr) : cache_(cache) {}

  bool is_constant(Value value);
  std::optional<Tensor> fold(Value value);

  // test(*fold(constant)), where `question` names the test.
  bool satisfies(Value constant, std::string_view question, bool (*test)(const Tensor&));

  void forget_large_results();

 private:
  bool is_worth_remembering(const Graph& graph, const Node& node) const;

  ConstantCache* cache_;
  ConstantKeys keys_;
  std::vector<bool> constant_;
  std::unordered_map<NodeId, Tensor> folded_;
};

}  // namespace outpace
