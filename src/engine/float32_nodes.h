#pragma once

#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace outpace {

namespace onnx {
struct Source;
struct SourceNode;
}  // namespace onnx

// Why the check of an engine keeps a node in float32.
struct Promotion {
  std::string reason;
  bool exact = false;  // otherwise the node lacks only range, and tensor cores may round its operands to TF32

  bool operator==(const Promotion&) const = default;
};

using Promotions = std::map<std::string, Promotion>;  // by node name

// The ONNX nodes that read, compute and store float32 at any precision.
struct Float32Nodes {
  std::set<std::string> pinned;  // the user's patterns, for matches_node. These are exact
  Promotions promoted;           // a call of a function stands for its body

  bool empty() const { return pinned.empty() && promoted.empty(); }
  bool is_pinned(std::string_view node) const;
  const Promotion* promotion_of(std::string_view node) const;  // or null
  bool operator==(const Float32Nodes&) const = default;
};

// A pattern is a node's name or that of a module around it, in which '*' stands for any text and '?' for any
// byte. Modules end at a '/' or '.', which match each other, and a leading '/' may be left out.
bool matches_node(std::string_view pattern, std::string_view node);

// The name of a node, then those of the nodes in its subgraphs.
std::vector<std::string> names_within(const onnx::SourceNode& node);

// Fails, with the nearest name, if a pattern matches no node.
void check_pins(const onnx::Source& source, const std::set<std::string>& pinned);

}  // namespace outpace
