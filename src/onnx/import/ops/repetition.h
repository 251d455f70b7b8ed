#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "onnx/import/ops/loop_limits.h"

namespace outpace::onnx {

// Concatenates many parts across cuts. It joins them in batches, and those in batches again, so that no
// segment has many inputs and the same few programs serve any count.
class Pile {
 public:
  Pile(ControlContext& context, int axis) : context_(context), axis_(axis), parts_(context) {}

  bool empty() const { return parts_.values.empty(); }
  void push(Value part) { parts_.values.push_back(part); }
  Value bundle();  // joins the parts pushed since the last bundle; the caller flushes the result
  void settle();   // joins full batches of bundles
  Value joined() const { return concat(parts_.values, axis_); }

 private:
  Value join_from(size_t first, int level);

  ControlContext& context_;
  int axis_;
  Held parts_;
  std::vector<int> levels_;  // of the leading parts, which are bundles: never ascending
};

// A concat that suits parts from any number of segments.
Value concat_across_cuts(ControlContext& context, const Sequence& parts, int axis);

// The steps of a loop. A few are unrolled. Many, or those with cuts, are computed a chunk at a time, and
// nothing in a chunk's graph tells which one it is, so all share one program.
class Repetition {
 public:
  struct Setup {
    Bindings state;
    Sequence scanned;  // each step takes one element of their leading axes
    size_t collected = 0;
    std::optional<int64_t> steps;  // if nothing can end the loop sooner
    bool steps_vary = false;       // from run to run
    int64_t most_steps = 0;        // in place of `steps`
  };

  Repetition(const OpNode& node, Setup setup);

  int64_t steps_done() const { return done_; }
  const Bindings& state() const { return state_; }
  Value counter();
  Bindings elements() const;

  // Ends a step. `awaits_data` says that the caller is about to read the state back.
  void advance(Bindings state, const Sequence& collected, bool awaits_data = false);

  // Along a new leading axis. There is nothing if no step was taken.
  std::optional<Value> stacked(size_t index) const;

 private:
  void choose_period();
  bool is_flush_due(bool awaits_data);
  void flush();

  const OpNode& node_;
  ControlContext& context_;
  Bindings state_;
  Held scanned_;
  std::deque<Pile> piles_;
  std::optional<int64_t> steps_;
  bool steps_vary_;
  LoopLimits limits_;

  NodeId first_node_;
  int64_t imported_before_;
  int cuts_;
  int64_t done_ = 0;
  int64_t chunk_start_ = 0;  // zero while unrolling
  int64_t period_ = 1;
  std::optional<Value> chunk_counter_;
};

}  // namespace outpace::onnx
