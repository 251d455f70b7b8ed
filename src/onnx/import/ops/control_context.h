#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/range_check.h"
#include "onnx/import/ops/op_node.h"

namespace outpace::onnx {

// Integers that depend on data, and for reports who needs them as what.
struct SizeRequest {
  Value value;
  Origin origin;
  std::string what;
};

// What loops, branches and checks may ask of the import besides.
class ControlContext : public ImportContext {
 public:
  static ControlContext& of(const OpNode& node) { return dynamic_cast<ControlContext&>(node.context()); }

  // Inlines a subgraph, unless it fails, needs a cut, or costs more than a cut would. Its checks count only
  // if the rank-0 `is_taken` is true. Where that follows from sizes, it may also sort, scan and suppress.
  virtual std::optional<Bindings> run_if_cheap(const SourceGraph& graph, Value is_taken) = 0;

  // Fails now if the integers `x` are known and break the check, and otherwise leaves it to the run.
  virtual void check(Value x, RangeCheck check) = 0;

  virtual RecurrenceLimits recurrence_limits() const = 0;
  virtual Origin current_origin() const = 0;
  virtual bool can_cut() const = 0;
  virtual int cuts() const = 0;
  virtual int64_t imported_nodes() const = 0;
  int64_t operations() { return std::max<int64_t>(imported_nodes(), builder().graph().size()); }
  virtual bool is_known(Value value) = 0;  // whether `read` needs no cut

  // For an import with padding. The tensor in which a call gives its live sizes:
  virtual Value live_sizes() = 0;
  // As `read`, but each element becomes a symbol, of which the import learns only the bucket. After the
  // model's last node, where `kept` are its outputs, not even that may be used.
  virtual std::vector<std::pair<int, Bucket>> read_sizes(const std::vector<SizeRequest>& requests,
                                                         const std::vector<Value>& kept) = 0;
  // The nodes by which an operator computes its results, without those that only work out sizes.
  virtual std::vector<Value> computed_between(const Bindings& inputs, const Bindings& results) = 0;

  virtual Value random_key() = 0;  // of the call: see onnx/random_key.h
  // A constant, or a variable where the iterations of a loop are to share a program.
  virtual Value per_iteration(Tensor elements) = 0;

  // The rest need `can_cut`.

  // A value that `read` knows, but which programs take as data.
  virtual Value variable(Tensor elements) = 0;
  // Computes `values` and all else that is live, without waiting for them.
  virtual void flush(const std::vector<Value>& values) = 0;

 protected:
  const std::vector<const Sequence*>& held() const { return held_; }

 private:
  friend class Held;
  friend class LoopLimits;
  std::vector<const Sequence*> held_;
  int64_t steps_of_open_loops_ = 1;  // the product of the counts that are known
};

// Values that have no name, and that an operator needs after a cut.
class Held {
 public:
  explicit Held(ControlContext& context, Sequence initial = {})
      : values(std::move(initial)), context_(context) {
    context_.held_.push_back(&values);
  }
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() { std::erase(context_.held_, &values); }

  Sequence values;

 private:
  ControlContext& context_;
};

inline std::string describe_input(const SourceNode& node, int index) {
  return fmt::format("input {} ('{}')", index, node.inputs[index]);
}

inline void append_values(const Binding& binding, std::vector<Value>& values) {
  if (const auto* value = std::get_if<Value>(&binding)) values.push_back(*value);
  if (const auto* padded = std::get_if<Padded>(&binding)) values.push_back(padded->value);
  if (const auto* narrow = std::get_if<Narrow>(&binding)) values.push_back(narrow->value);
  if (const auto* sequence = std::get_if<Sequence>(&binding))
    values.insert(values.end(), sequence->begin(), sequence->end());
}

}  // namespace outpace::onnx
