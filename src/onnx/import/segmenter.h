#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "ir/builder.h"
#include "onnx/import/pending_checks.h"
#include "onnx/import/trace.h"

namespace outpace::onnx {

// Thrown when the tracer ends the trace.
struct TraceEnded {};

struct CutRequest {
  std::vector<Reading> readings;  // with nodes for slots
  std::vector<Value> forced;      // to be computed now, besides what is read
  std::vector<Value> live;        // what the import may still use; anything else would be computed again
  bool computes_live = false;     // or else only what the others need
  bool in_loop = false;
  std::optional<Origin> loop;
};

// Evaluates a growing graph lazily, a segment at a time. A node is pending until a segment makes it
// resident: its tensor is then in the slot of its number. A node is known if the host can compute it alone.
class Segmenter {
 public:
  // The model's inputs are to be the builder's first nodes.
  Segmenter(Builder& builder, const Tracer& tracer, int model_inputs, bool is_padded)
      : builder_(builder), tracer_(tracer), model_inputs_(model_inputs), is_padded_(is_padded) {}

  int cuts() const { return cuts_; }
  bool has_answers() const { return has_answers_; }
  bool is_resident(Value value) { return state(value.id).resident; }
  bool is_known(Value value) { return state(value.id).known; }
  Tensor known_elements(Value value);

  // A known value that segments take as an input, so that they do not depend on its elements.
  Value variable(Tensor elements);
  // An input that any segment may take. The graph has it from the first time that it is asked for.
  Value random_key();
  Value live_sizes();  // likewise
  // What was read back of a value as sizes, with the number of its first element among all such. Null if it
  // was not.
  const std::pair<int, Tensor>* sizes_read(Value value);

  // The next segment makes them all, so a fault is known before any size that follows from it.
  PendingChecks& checks() { return checks_; }

  Reading reading_of(Value value, Origin origin, std::string what);
  void cut(const CutRequest& request);

  // These two take the builder's outputs.
  ImportedSegment last_segment();  // which may empty the builder
  Graph whole_graph();             // in which variables and the fixed random key are constants

 private:
  struct State {
    bool known = false, resident = false;
    bool given = false;                // known, and not computed from other nodes
    int walk = 0;                      // the last that reached it
    int needed_by = 0, output_of = 0;  // cuts
  };

  enum class Place : uint8_t { host, device, device_in_loop };

  const Node& node(NodeId id) const { return builder_.graph()[id]; }
  State& state(NodeId id);
  bool follows_from_known(NodeId id) const;
  void reconsider_after(NodeId id);
  void give(NodeId id, Tensor elements);

  template <typename Enter>
  void walk(std::vector<NodeId> pending, Enter enter);
  std::optional<SegmentInput> as_input(NodeId id, Place place);
  ImportedSegment extract(const std::vector<NodeId>& outputs, Place place);
  std::vector<NodeId> targets_of(const CutRequest& request);
  void choose_slots(const CutRequest& request, const std::vector<NodeId>& flags, Wiring& wiring);
  void apply(const Wiring& wiring, const Answers& answers);

  Builder& builder_;
  const Tracer& tracer_;
  int model_inputs_;
  bool is_padded_;
  PendingChecks checks_;
  std::vector<State> states_;
  std::unordered_map<NodeId, Tensor> given_;
  std::vector<NodeId> resident_;  // without the model's inputs
  std::optional<NodeId> random_key_, live_sizes_;
  std::unordered_map<NodeId, std::pair<int, Tensor>> sizes_read_;
  int size_count_ = 0;
  int cuts_ = 0, walks_ = 0;
  bool has_answers_ = false;
};

}  // namespace outpace::onnx
