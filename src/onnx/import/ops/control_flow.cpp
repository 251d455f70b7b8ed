#include <algorithm>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/repetition.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

const SourceGraph& subgraph_of(const OpNode& node, std::string_view name) {
  return *node.required<Subgraph>(name);
}

bool is_true(const OpNode& node, Value condition, const Sequence& kept) {
  require(element_count(condition.shape()) == 1, "its condition must have one element");
  return node.context().read(condition, kept, "the condition").real_at(0) != 0;
}

// A check counts only in the branch that is taken, so computing both and selecting is exact.
std::optional<Bindings> select_if_cheap(const OpNode& node, const SourceGraph& then_branch,
                                        const SourceGraph& else_branch) {
  ControlContext& context = ControlContext::of(node);
  const Value condition = cast(reshape(node.input(0), {}), DType::boolean);
  std::optional<Bindings> results = context.run_if_cheap(then_branch, condition);
  const std::optional<Bindings> others =
      results ? context.run_if_cheap(else_branch, ~condition) : std::nullopt;
  if (!results || !others) return std::nullopt;
  for (size_t index = 0; index < results->size(); ++index) {
    auto* first = std::get_if<Value>(&(*results)[index]);
    const auto* second = std::get_if<Value>(&(*others)[index]);
    if (first == nullptr || second == nullptr || first->shape() != second->shape()) return std::nullopt;
    *first = select(condition, *first, *second);
  }
  return results;
}

Bindings branch(const OpNode& node) {
  const SourceGraph& then_branch = subgraph_of(node, "then_branch");
  const SourceGraph& else_branch = subgraph_of(node, "else_branch");
  require(then_branch.outputs.size() == else_branch.outputs.size(),
          "its branches differ in their number of outputs");
  if (element_count(node.input(0).shape()) == 1 && !node.context().fold(node.input(0))) {
    if (std::optional<Bindings> selected = select_if_cheap(node, then_branch, else_branch)) return *selected;
  }
  return node.context().run(is_true(node, node.input(0), {}) ? then_branch : else_branch, {});
}

// Runs a body repeatedly. Its first outputs are the state for the next run, and the rest are collected.
class Body {
 public:
  Body(const OpNode& node, Repetition::Setup setup)
      : node_(node), graph_(subgraph_of(node, "body")), steps_(node, with_collected(std::move(setup))) {}

  Repetition& steps() { return steps_; }
  int collected_count() const { return static_cast<int>(graph_.outputs.size() - steps_.state().size()); }

  // A Loop's body takes the count of iterations first, and its state begins with the condition.
  void step(bool is_loop) {
    Bindings arguments = steps_.state();
    if (is_loop) arguments.insert(arguments.begin(), steps_.counter());
    for (Binding& element : steps_.elements()) arguments.push_back(std::move(element));
    Bindings results = node_.context().run(graph_, arguments);
    Sequence collected;
    for (size_t index = steps_.state().size(); index < results.size(); ++index)
      collected.push_back(tensor_of(results[index]));
    results.resize(steps_.state().size());
    const bool awaits_data = is_loop && !ControlContext::of(node_).is_known(tensor_of(results[0]));
    steps_.advance(std::move(results), collected, awaits_data);
  }

  Value stacked(int index, int64_t axis, bool reversed) const {
    const std::optional<Value> collected = steps_.stacked(index);
    const Value whole = collected ? *collected : empty_stack(graph_.outputs[steps_.state().size() + index]);
    return move_axis(reversed ? flipped(whole, {0}) : whole, 0, resolve_axis(axis, whole.rank()));
  }

 private:
  Repetition::Setup with_collected(Repetition::Setup setup) const {
    require(graph_.outputs.size() >= setup.state.size(), "its body has too few outputs");
    setup.collected = graph_.outputs.size() - setup.state.size();
    return setup;
  }

  // With no iteration to show the shape of an element, the declared one must do.
  Value empty_stack(const ValueInfo& element) const {
    Shape shape = {0};
    for (const Dim& dim : element.dims.value_or(std::vector<Dim>{}))
      shape.push_back(std::max<int64_t>(dim.extent, 0));
    return filled(node_.builder(), supported_dtype(element.type), shape, 0);
  }

  const OpNode& node_;
  const SourceGraph& graph_;
  Repetition steps_;
};

Bindings bindings_between(const OpNode& node, int first, int end) {
  Bindings bindings;
  for (int index = first; index < end; ++index) bindings.push_back(node.binding(index));
  return bindings;
}

// Whether a Loop's body hands on the condition that it was given, or a stored true, as a for loop does.
bool never_breaks(const SourceGraph& body) {
  if (body.inputs.size() < 2 || body.outputs.empty()) return false;
  const auto holds_true = [](const StoredTensor& stored) {
    return stored.data.size() == 1 && stored.data.real_at(0) != 0;
  };
  std::string name = body.outputs[0].name;
  const std::vector<int> order = needed_nodes(body);
  for (auto index = order.rbegin(); index != order.rend(); ++index) {
    const SourceNode& node = body.nodes[*index];
    if (!node.domain.empty() || node.outputs != std::vector{name}) continue;
    if (const auto stored = stored_constant(node)) return holds_true(*stored);
    if ((node.op_type != "Identity" && node.op_type != "Cast") || node.inputs.size() != 1) return false;
    name = node.inputs[0];
  }
  const auto stored = std::ranges::find(body.initializers, name, &StoredTensor::name);
  return name == body.inputs[1].name || (stored != body.initializers.end() && holds_true(*stored));
}

Bindings loop(const OpNode& node) {
  Repetition::Setup setup{.state = bindings_between(node, 1, std::max(node.input_count(), 2))};
  if (!node.has_input(1)) setup.state[0] = node.builder().scalar(DType::boolean, 1);
  int64_t most_trips = node.has_input(0) ? node.known_integer(0) : std::numeric_limits<int64_t>::max();
  if (most_trips > 0 && !is_true(node, tensor_of(setup.state[0]), {})) most_trips = 0;
  if (never_breaks(subgraph_of(node, "body"))) setup.steps = most_trips;
  setup.most_steps = most_trips;
  setup.steps_vary = node.has_input(0) && !node.context().fold(node.input(0));

  Body body(node, std::move(setup));
  const Bindings& state = body.steps().state();
  const auto goes_on = [&] {
    Sequence kept;
    if (!ControlContext::of(node).is_known(tensor_of(state[0]))) {
      for (const Binding& binding : state) append_values(binding, kept);
    }
    return is_true(node, tensor_of(state[0]), kept);
  };
  while (body.steps().steps_done() < most_trips && goes_on()) body.step(true);
  Bindings results(state.begin() + 1, state.end());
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

  const int64_t length = scanned[0].extent(0);
  Body body(node, {.state = {inputs.begin(), inputs.end() - count}, .scanned = scanned, .steps = length});
  while (body.steps().steps_done() < length) body.step(false);
  const Shape output_axes = one_for_each(node, "scan_output_axes", body.collected_count());
  const Shape prepended = one_for_each(node, "scan_output_directions", body.collected_count());
  Bindings results = body.steps().state();
  for (int index = 0; index < body.collected_count(); ++index) {
    results.emplace_back(body.stacked(index, output_axes[index], prepended[index] != 0));
  }
  return results;
}

// Opset 8 scans each element of a leading batch axis.
Bindings scan_batches(const OpNode& node) {
  if (node.has_input(0)) refuse("sequence_lens is not implemented");
  std::vector<Sequence> outputs;
  Held finished(ControlContext::of(node));
  for (int64_t item = 0; item < node.input(1).extent(0); ++item) {
    require_unrollable(node, item + 1);
    Bindings inputs;
    for (int index = 1; index < node.input_count(); ++index)
      inputs.emplace_back(element_at(node.input(index), 0, item));
    const Bindings results = scan_over(node, inputs);
    for (const Binding& result : results) append_values(result, finished.values);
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
  const SourceGraph& body = subgraph_of(node, "body");
  const int64_t length = std::ssize(node.sequence(0));
  Repetition steps(node, {.state = Bindings(body.outputs.size(), Sequence{}), .steps = length});
  Held mapped(ControlContext::of(node));
  for (int64_t item = 0; item < length; ++item) {
    Bindings arguments;
    for (int index = 0; index < node.input_count(); ++index) {
      const auto* sequence = std::get_if<Sequence>(&node.binding(index));
      require(sequence == nullptr || std::ssize(*sequence) == length, "the sequences differ in length");
      arguments.push_back(sequence != nullptr ? Binding((*sequence)[item]) : node.binding(index));
    }
    const Bindings results = node.context().run(body, arguments);
    Bindings sequences = steps.state();
    for (size_t index = 0; index < results.size(); ++index) {
      mapped.values.push_back(tensor_of(results[index]));
      std::get<Sequence>(sequences[index]).push_back(mapped.values.back());
    }
    steps.advance(std::move(sequences), {});
  }
  return steps.state();
}

}  // namespace

OpTable control_flow_ops() {
  return {{"If", branch}, {"Loop", loop}, {"Scan", scan}, {"SequenceMap", sequence_map}};
}

}  // namespace outpace::onnx
