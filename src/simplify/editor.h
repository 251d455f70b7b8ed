#pragma once

#include <functional>
#include <list>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "simplify/facts.h"
#include "simplify/node_traits.h"

namespace outpace::onnx::simplify {

// A model's main graph while it is rewritten. It knows each value's facts, producer and readers, turns nodes
// with constant results into constants, merges equal nodes and drops those that nothing reads.
class Editor {
 public:
  explicit Editor(const Source& source);

  int64_t opset() const { return opset_; }
  const Fact& fact(const std::string& name) const;
  const Fact& operand(const SourceNode& node, size_t index) const { return fact(input_name(node, index)); }
  const SourceNode* producer(const std::string& name) const;
  const std::set<SourceNode*>& readers(const std::string& name) const;  // in no useful order
  // The one node that reads a value, or null if there are more or the value is seen from outside.
  const SourceNode* sole_reader(const std::string& name) const;
  // The producer of an operand that only `node` reads, or null.
  const SourceNode* private_producer(const SourceNode& node, size_t index) const;

  std::string new_name(const std::string& stem);
  std::string constant(StoredTensor tensor);
  std::string integers(const Shape& values);  // an int64 vector
  // Adds a node ahead of the one being visited. It gets new names for its outputs, or one if it has none.
  std::vector<std::string> add_with_outputs(SourceNode node);
  std::string add(SourceNode node) { return add_with_outputs(std::move(node)).front(); }
  std::string add(std::string op_type, std::vector<std::string> inputs, AttributeMap attributes = {});

  // Makes the readers of `result`, of the visited node or a later one, read `replacement`, and says whether
  // anything changed. The model's outputs, and what subgraphs read, keep their names.
  bool replace(const std::string& result, const std::string& replacement);
  bool replace_result(const SourceNode& node, const std::string& value) {
    return replace(node.outputs[0], value);
  }

  // Visits the nodes in order with their facts up to date, and says whether anything changed.
  bool sweep(const std::function<bool(const SourceNode&)>& visit);

  Source finish();

 private:
  struct Slot {
    Fact fact;
    SourceNode* producer = nullptr;
    std::set<SourceNode*> readers;
    bool keeps_name = false;
  };

  const Slot& slot(const std::string& name) const;
  void reserve_names(const SourceGraph& graph);
  SourceNode& insert(SourceNode node);
  bool infer(SourceNode& node);
  void remove(SourceNode& node);
  bool is_unread(const SourceNode& node) const;
  void redirect(const std::string& from, const std::string& to);
  std::string merge_key(const SourceNode& node) const;
  bool merge_with_equal(const SourceNode& node, std::unordered_map<std::string, const SourceNode*>& earlier);

  Source source_;
  int64_t opset_ = 0;
  Inference inference_;
  std::list<SourceNode> nodes_;
  std::list<SourceNode>::iterator visited_;
  std::unordered_set<const SourceNode*> removed_;
  std::unordered_map<std::string, Slot> slots_;  // also for the names in subgraphs, which none may reuse
  int name_count_ = 0;
};

}  // namespace outpace::onnx::simplify
