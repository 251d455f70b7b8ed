#include <algorithm>

#include "onnx/ops/helpers.h"
#include "onnx/ops/table.h"

namespace outpace::onnx {
namespace {

const SourceGraph& subgraph_of(const OpNode& node, std::string_view name) {
  return *node.required<Subgraph>(name);
}

std::optional<bool> known_truth(const OpNode& node, Value condition) {
  const std::optional<Tensor> known = node.context().fold(reshape(condition, {}));
  return known ? std::optional(known->real_at(0) != 0) : std::nullopt;
}

// No node can fail at run time, so computing both branches and selecting is exact.
Binding select_branch(Value condition, const Binding& if_true, const Binding& if_false) {
  const auto* first = std::get_if<Value>(&if_true);
  const auto* second = std::get_if<Value>(&if_false);
  if (first == nullptr || second == nullptr || first->shape() != second->shape()) {
    refuse("its condition depends on the values of the model's inputs, and its branches differ in shape");
  }
  return select(reshape(condition, {}), *first, *second);
}

Bindings branch(const OpNode& node) {
  const SourceGraph& then_branch = subgraph_of(node, "then_branch");
  const SourceGraph& else_branch = subgraph_of(node, "else_branch");
  require(then_branch.outputs.size() == else_branch.outputs.size(),
          "its branches differ in their number of outputs");
  if (const std::optional<bool> truth = known_truth(node, node.input(0))) {
    return node.context().run(*truth ? then_branch : else_branch, {});
  }
  Bindings results = node.context().run(then_branch, {});
  const Bindings others = node.context().run(else_branch, {});
  for (size_t index = 0; index < results.size(); ++index) {
    results[index] = select_branch(node.input(0), results[index], others[index]);
  }
  return results;
}

// Runs a body repeatedly. Its first outputs are the state for the next run, and the rest are collected.
class Unroller {
 public:
  Unroller(const OpNode& node, Bindings initial_state)
      : node_(node), body_(subgraph_of(node, "body")), state_(std::move(initial_state)) {
    require(body_.outputs.size() >= state_.size(), "its body has too few outputs");
    collected_.resize(body_.outputs.size() - state_.size());
  }

  const Bindings& state() const { return state_; }
  int collected_count() const { return static_cast<int>(collected_.size()); }
  const Sequence& collected(int index) const { return collected_[index]; }

  // The body's inputs are `leading`, the state and `trailing`.
  void step(Bindings leading, const Bindings& trailing) {
    require_unrollable(node_, ++steps_);
    leading.insert(leading.end(), state_.begin(), state_.end());
    leading.insert(leading.end(), trailing.begin(), trailing.end());
    const Bindings results = node_.context().run(body_, leading);
    std::copy_n(results.begin(), state_.size(), state_.begin());
    for (size_t index = 0; index < collected_.size(); ++index) {
      collected_[index].push_back(tensor_of(results[state_.size() + index]));
    }
  }

  Value stacked(int index, int64_t axis, bool reversed) const {
    Sequence parts = collected_[index];
    if (reversed) std::reverse(parts.begin(), parts.end());
    const Value whole = parts.empty() ? empty_stack(body_.outputs[state_.size() + index]) : stack(parts, 0);
    return move_axis(whole, 0, resolve_axis(axis, whole.rank()));
  }

 private:
  // With no iteration to show the shape of an element, the declared one must do.
  Value empty_stack(const ValueInfo& element) const {
    Shape shape = {0};
    for (const Dim& dim : element.dims.value_or(std::vector<Dim>{}))
      shape.push_back(std::max<int64_t>(dim.extent, 0));
    return filled(node_.builder(), supported_dtype(element.type), shape, 0);
  }

  const OpNode& node_;
  const SourceGraph& body_;
  Bindings state_;
  std::vector<Sequence> collected_;
  int64_t steps_ = 0;
};

Bindings bindings_between(const OpNode& node, int first, int end) {
  Bindings bindings;
  for (int index = first; index < end; ++index) bindings.push_back(node.binding(index));
  return bindings;
}

// The condition is carried as the first element of the state.
Bindings loop(const OpNode& node) {
  const int64_t most_trips = node.has_input(0) ? node.known_integer(0) : std::numeric_limits<int64_t>::max();
  Bindings initial = bindings_between(node, 1, std::max(node.input_count(), 2));
  if (!node.has_input(1)) initial[0] = node.builder().scalar(DType::boolean, 1);
  Unroller body(node, initial);
  for (int64_t trip = 0; trip < most_trips; ++trip) {
    const std::optional<bool> proceed = known_truth(node, tensor_of(body.state()[0]));
    if (!proceed) refuse("its number of iterations depends on the values of the model's inputs");
    if (!*proceed) break;
    body.step({node.builder().constant(Tensor::of_integers({}, {trip}))}, {});
  }
  Bindings results(body.state().begin() + 1, body.state().end());
  for (int index = 0; index < body.collected_count(); ++index)
    results.emplace_back(body.stacked(index, 0, false));
  return results;
}

Shape one_for_each(const OpNode& node, std::string_view name, int64_t count) {
  Shape values = node.integers(name, Shape(count, 0));
  require(values.size() == count, "{} has {} elements, not {}", name, values.size(), count);
  return values;
}

Bindings scan_over(const OpNode& node, const Bindings& inputs) {
  const int64_t count = node.required<int64_t>("num_scan_inputs");
  require(count > 0 && count <= inputs.size(), "num_scan_inputs is out of range");
  const Shape axes = one_for_each(node, "scan_input_axes", count);
  const Shape backward = one_for_each(node, node.opset() < 9 ? "directions" : "scan_input_directions", count);
  Sequence scanned;
  for (int64_t index = 0; index < count; ++index) {
    const Value x = tensor_of(inputs[inputs.size() - count + index]);
    const Value leading = move_axis(x, resolve_axis(axes[index], x.rank()), 0);
    scanned.push_back(backward[index] != 0 ? flipped(leading, {0}) : leading);
    require(leading.extent(0) == scanned[0].extent(0), "the scanned inputs differ in length");
  }

  Unroller body(node, {inputs.begin(), inputs.end() - count});
  for (int64_t time = 0; time < scanned[0].extent(0); ++time) {
    Bindings elements;
    for (const Value x : scanned) elements.emplace_back(element_at(x, 0, time));
    body.step({}, elements);
  }
  const Shape output_axes = one_for_each(node, "scan_output_axes", body.collected_count());
  const Shape prepended = one_for_each(node, "scan_output_directions", body.collected_count());
  Bindings results = body.state();
  for (int index = 0; index < body.collected_count(); ++index) {
    results.emplace_back(body.stacked(index, output_axes[index], prepended[index] != 0));
  }
  return results;
}

// Opset 8 scans each element of a leading batch axis.
Bindings scan_batches(const OpNode& node) {
  if (node.has_input(0)) refuse("sequence_lens is not implemented");
  std::vector<Sequence> outputs;
  for (int64_t item = 0; item < node.input(1).extent(0); ++item) {
    require_unrollable(node, item + 1);
    Bindings inputs;
    for (int index = 1; index < node.input_count(); ++index)
      inputs.emplace_back(element_at(node.input(index), 0, item));
    const Bindings results = scan_over(node, inputs);
    outputs.resize(results.size());
    for (size_t index = 0; index < results.size(); ++index)
      outputs[index].push_back(tensor_of(results[index]));
  }
  if (outputs.empty()) refuse("an empty batch is not supported");
  Bindings results;
  for (const Sequence& parts : outputs) results.emplace_back(stack(parts, 0));
  return results;
}

Bindings scan(const OpNode& node) {
  return node.opset() < 9 ? scan_batches(node)
                          : scan_over(node, bindings_between(node, 0, node.input_count()));
}

Bindings sequence_map(const OpNode& node) {
  Unroller body(node, {});
  const size_t length = node.sequence(0).size();
  for (size_t item = 0; item < length; ++item) {
    Bindings arguments = bindings_between(node, 0, node.input_count());
    for (int index = 0; index < node.input_count(); ++index) {
      if (!std::holds_alternative<Sequence>(arguments[index])) continue;
      require(node.sequence(index).size() == length, "the sequences differ in length");
      arguments[index] = node.sequence(index)[item];
    }
    body.step({}, arguments);
  }
  Bindings results;
  for (int index = 0; index < body.collected_count(); ++index) results.emplace_back(body.collected(index));
  return results;
}

}  // namespace

OpTable control_flow_ops() {
  return {{"If", branch}, {"Loop", loop}, {"Scan", scan}, {"SequenceMap", sequence_map}};
}

}  // namespace outpace::onnx
