#pragma once

#include <functional>
#include <map>
#include <utility>

#include "onnx/import/padding/padder.h"
#include "onnx/import/scope.h"
#include "onnx/import/segmenter.h"
#include "reference/evaluator.h"

namespace outpace::onnx {

// Thrown for a node that cannot be imported: its operator is unknown, it needs the result of a refused node,
// or it rules out computing the branch that is on trial.
struct Blocked {};

// Sets a variable until the end of a block.
template <typename T>
class Temporarily {
 public:
  Temporarily(T& variable, T value)
      : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Temporarily(const Temporarily&) = delete;
  Temporarily& operator=(const Temporarily&) = delete;
  ~Temporarily() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

// The part of the importer that orders nodes and decides where to cut. With no tracer it refuses to cut.
class TracingContext : public ControlContext {
 public:
  // `tracer` is kept by reference, and `padding`, which may be null, too.
  TracingContext(const Tracer& tracer, int model_inputs, const Padding* padding);

  void hand_over_last_segment() { tracer_(segmenter_.last_segment()); }
  Segmenter& segmenter() { return segmenter_; }
  void set_mode(ImportMode mode) { mode_ = mode; }

  Builder& builder() override { return builder_; }
  std::optional<Tensor> fold(Value value) override { return folding_.fold(value); }
  Tensor read(Value value, const std::vector<Value>& kept, std::string_view what) override;
  std::optional<Bindings> run_if_cheap(const SourceGraph& graph, Value is_taken) override;
  void check(Value x, RangeCheck check) override;
  RecurrenceLimits recurrence_limits() const override { return mode_.recurrences; }
  Origin current_origin() const override;
  bool can_cut() const override { return can_cut_; }
  int cuts() const override { return segmenter_.cuts(); }
  int64_t imported_nodes() const override { return imported_nodes_; }
  bool is_known(Value value) override { return segmenter_.is_known(value); }
  Value random_key() override { return segmenter_.random_key(); }
  Value live_sizes() override { return segmenter_.live_sizes(); }
  std::vector<std::pair<int, Bucket>> read_sizes(const std::vector<SizeRequest>& requests,
                                                 const std::vector<Value>& kept) override;
  std::vector<Value> computed_between(const Bindings& inputs, const Bindings& results) override;
  Value per_iteration(Tensor elements) override;
  Value variable(Tensor elements) override { return segmenter_.variable(std::move(elements)); }
  void flush(const std::vector<Value>& values) override;

 protected:
  virtual void import_node(const SourceNode& node) = 0;
  virtual bool has_refusals() const = 0;

  // Imports the nodes of the current scope's schedule.
  void import_nodes();
  // Applies an operator, whose reads and cuts are then in its name.
  Bindings as_current(const SourceNode& node, const Bindings& inputs, const std::function<Bindings()>& apply);
  // For a node that has just been imported: its results, and the builder's nodes from `first` on.
  void require_within_limits(NodeId first, const Bindings& results);
  bool is_on_trial() const { return on_trial_; }

  Builder builder_;
  Scope* scope_ = nullptr;
  std::optional<Padder> padder_;

 private:
  struct Current {
    const SourceNode* node = nullptr;
    const Bindings* inputs = nullptr;
  };

  // Thrown for a node that has to wait for the first cut.
  struct Postponed {
    std::vector<Value> kept;
  };

  bool is_in_cut_loop() const { return cuts() > 0 && !held().empty(); }
  void import_next();
  void import_postponing_reads();
  void check_may_cut(std::string_view what) const;
  std::vector<Reading> readings_with(Value value, std::string_view what);
  std::vector<Value> live_values(const std::vector<Value>& kept, bool with_model_scope);
  void cut_to_read(std::vector<Reading> readings, const std::vector<Value>& kept);
  Value with_variable_starts(Value value);

  bool can_cut_;
  Tracer tracer_;  // the caller's, which also tells each segment of its sizes
  ConstantFolding folding_;
  Segmenter segmenter_;
  Current current_;
  int64_t imported_nodes_ = 0, trial_end_ = 0;
  bool on_trial_ = false, trial_may_sort_ = false;
  std::optional<Value> is_taken_;  // whether the subgraph on trial is, and those around it
  ImportMode mode_;

  bool may_postpone_ = false;
  std::vector<Reading> awaited_;
  std::map<int, std::vector<Value>> kept_by_postponed_;  // by the node's index
};

}  // namespace outpace::onnx
