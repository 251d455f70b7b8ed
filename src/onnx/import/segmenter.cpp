#include "onnx/import/segmenter.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "onnx/import/random_key.h"
#include "reference/evaluator.h"
#include "reference/work.h"

namespace outpace::onnx {
namespace {

bool is_view(const Node& node) {
  return node.kind == Kind::reshape || node.kind == Kind::permute || node.kind == Kind::broadcast ||
         node.kind == Kind::slice || node.kind == Kind::window;
}

bool has_no_elements(const Node& node) { return std::ranges::count(node.shape, 0) > 0; }

// The offset in elements of a slice that is one run of its operand's.
std::optional<int64_t> contiguous_offset(const Node& slice, const Shape& whole) {
  const auto& [starts, steps] = slice.as<Slice>();
  int64_t offset = 0;
  bool has_long_axis = false;
  for (int axis = 0; axis < slice.rank(); ++axis) {
    if (steps[axis] != 1 || (has_long_axis && slice.shape[axis] != whole[axis])) return std::nullopt;
    has_long_axis = has_long_axis || slice.shape[axis] > 1;
    offset = offset * whole[axis] + starts[axis];
  }
  return offset;
}

std::vector<NodeId> ids_of(const std::vector<Value>& values) {
  std::vector<NodeId> ids(values.size());
  std::ranges::transform(values, ids.begin(), &Value::id);
  return ids;
}

std::vector<NodeId> followed_by(std::vector<NodeId> ids, const std::vector<NodeId>& more) {
  ids.insert(ids.end(), more.begin(), more.end());
  return ids;
}

int position_in(const std::vector<int>& sorted, int item) {
  return static_cast<int>(std::ranges::lower_bound(sorted, item) - sorted.begin());
}

void keep_used_origins(Graph& graph, const std::vector<Origin>& origins) {
  std::set<int> distinct;
  for (const Node& node : graph.nodes) distinct.insert(node.origins.begin(), node.origins.end());
  const std::vector<int> used(distinct.begin(), distinct.end());
  for (const int origin : used) graph.origins.push_back(origins[origin]);
  for (Node& node : graph.nodes) {
    for (int& origin : node.origins) origin = position_in(used, origin);
  }
}

}  // namespace

// The reference lasts until the graph grows.
Segmenter::State& Segmenter::state(NodeId id) {
  while (std::ssize(states_) < builder_.graph().size()) {
    const auto next = static_cast<NodeId>(states_.size());
    ensure(next >= model_inputs_ || node(next).kind == Kind::input, "a trace begins with the model's inputs");
    states_.push_back({.known = follows_from_known(next), .resident = next < model_inputs_});
  }
  return states_[id];
}

bool Segmenter::follows_from_known(NodeId id) const {
  if (has_no_elements(node(id))) return true;
  return node(id).kind != Kind::input && node(id).kind != Kind::custom &&
         std::ranges::all_of(node(id).inputs, [&](NodeId input) { return states_[input].known; });
}

void Segmenter::reconsider_after(NodeId id) {
  for (NodeId later = id + 1; later < std::ssize(states_); ++later) {
    State& entry = states_[later];
    if (!entry.given && !entry.resident) entry.known = follows_from_known(later);
  }
}

void Segmenter::give(NodeId id, Tensor elements) {
  state(id).known = state(id).given = true;
  given_[id] = std::move(elements);
}

Value Segmenter::variable(Tensor elements) {
  const Value value = builder_.input("variable", elements.dtype(), elements.shape());
  give(value.id, std::move(elements));
  return value;
}

Value Segmenter::random_key() {
  if (!random_key_) {
    random_key_ = builder_.input("random key", DType::u64, fixed_random_key().shape()).id;
    state(*random_key_).resident = true;
  }
  return {&builder_, *random_key_};
}

Value Segmenter::live_sizes() {
  if (!live_sizes_) {
    live_sizes_ = builder_.input("live sizes", DType::i32, {SizeProgram::kSlots}).id;
    state(*live_sizes_).resident = true;
  }
  return {&builder_, *live_sizes_};
}

const std::pair<int, Tensor>* Segmenter::sizes_read(Value value) {
  for (; !sizes_read_.contains(value.id); value = value.input(0)) {
    if (value.kind() != Kind::reshape) return nullptr;
  }
  return &sizes_read_.at(value.id);
}

Tensor Segmenter::known_elements(Value value) {
  if (state(value.id).given) return given_.at(value.id);
  const ImportedSegment segment = extract({value.id}, Place::host);
  std::vector<Tensor> operands;
  for (const SegmentInput& input : segment.wiring.inputs) operands.push_back(input.known.value());
  require_foldable(segment.graph);
  return evaluate(segment.graph, operands)[0];
}

// A reshape changes no element, so it takes no segment to read one.
Reading Segmenter::reading_of(Value value, Origin origin, std::string what) {
  while (value.kind() == Kind::reshape && !is_resident(value)) value = value.input(0);
  return {value.id, value.dtype(), value.shape(), std::move(origin), std::move(what)};
}

// Reaches each node once, and goes on to the inputs of those for which `enter` is true.
template <typename Enter>
void Segmenter::walk(std::vector<NodeId> pending, Enter enter) {
  ++walks_;
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (std::exchange(state(id).walk, walks_) == walks_ || !enter(id)) continue;
    pending.insert(pending.end(), node(id).inputs.begin(), node(id).inputs.end());
  }
}

// In a loop, a run of a resident tensor is an input of its own, so that one program serves every offset.
std::optional<SegmentInput> Segmenter::as_input(NodeId id, Place place) {
  if (has_no_elements(node(id))) return std::nullopt;
  if (state(id).given) return SegmentInput{.known = given_.at(id)};
  if (id == random_key_) return SegmentInput{.is_random_key = true};
  if (id == live_sizes_) return SegmentInput{.is_live_sizes = true};
  if (state(id).resident) return SegmentInput{id};
  if (place != Place::device_in_loop || node(id).kind != Kind::slice) return std::nullopt;
  NodeId whole = node(id).inputs[0];
  const std::optional<int64_t> offset = contiguous_offset(node(id), node(whole).shape);
  while (node(whole).kind == Kind::reshape && !state(whole).resident) whole = node(whole).inputs[0];
  if (!offset || !state(whole).resident || state(whole).given || whole == random_key_) return std::nullopt;
  if (whole == live_sizes_ || (is_padded_ && whole < model_inputs_))
    return std::nullopt;  // a call gives it smaller
  return SegmentInput{whole, *offset * size_of(node(id).dtype)};
}

ImportedSegment Segmenter::extract(const std::vector<NodeId>& outputs, Place place) {
  std::vector<NodeId> members;
  walk(outputs, [&](NodeId id) {
    members.push_back(id);
    return !has_no_elements(node(id)) && !as_input(id, place);
  });
  std::ranges::sort(members);

  ImportedSegment segment;
  Graph& graph = segment.graph;
  for (const NodeId id : members) {
    const Node& original = node(id);
    if (std::optional<SegmentInput> input = as_input(id, place)) {
      graph.inputs.push_back({fmt::format("input {}", graph.inputs.size()), graph.size()});
      graph.nodes.push_back({Kind::input, original.dtype, original.shape});
      segment.wiring.inputs.push_back(std::move(*input));
    } else if (original.kind == Kind::constant || has_no_elements(original)) {
      graph.nodes.push_back(
          {Kind::constant,
           original.dtype,
           original.shape,
           {},
           has_no_elements(original) ? Tensor(original.dtype, original.shape) : original.as<Tensor>()});
    } else {
      for (NodeId& operand : graph.nodes.emplace_back(original).inputs)
        operand = position_in(members, operand);
    }
  }
  for (const NodeId id : outputs) {
    graph.outputs.push_back({fmt::format("output {}", graph.outputs.size()), position_in(members, id)});
  }
  keep_used_origins(graph, builder_.graph().origins);
  return segment;
}

// A view costs its readers nothing, so it is its operand that a segment hands on.
std::vector<NodeId> Segmenter::targets_of(const CutRequest& request) {
  std::vector<NodeId> targets;
  const auto add = [&](NodeId id) {
    if (state(id).resident || state(id).given || has_no_elements(node(id))) return;
    if (std::exchange(state(id).output_of, cuts_) != cuts_) targets.push_back(id);
  };
  for (const Reading& reading : request.readings) add(reading.slot);
  for (const Value value : request.forced) add(value.id);
  if (!request.computes_live) return targets;
  walk(ids_of(request.live), [&](NodeId id) {
    if (state(id).known || state(id).resident || state(id).output_of == cuts_) return false;
    if (!is_view(node(id))) add(id);
    return is_view(node(id));
  });
  return targets;
}

// The outputs are the targets, and what they need that is live too or that a pending live value needs.
void Segmenter::choose_slots(const CutRequest& request, const std::vector<NodeId>& flags, Wiring& wiring) {
  wiring.outputs = targets_of(request);
  walk(followed_by(wiring.outputs, flags), [&](NodeId id) {
    state(id).needed_by = cuts_;
    return !state(id).known && !state(id).resident;
  });
  std::vector<NodeId> roots = ids_of(request.live);
  for (const Value value : request.forced) roots.push_back(value.id);
  walk(std::move(roots), [&](NodeId id) {
    const State& entry = state(id);
    if (entry.known || entry.resident || entry.output_of == cuts_) return false;
    if (entry.needed_by != cuts_ || is_view(node(id))) return true;
    wiring.outputs.push_back(id);
    return false;
  });
  std::ranges::sort(wiring.outputs);

  // What is read back stays known, and needs no slot.
  for (const Reading& reading : request.readings) {
    if (!reading.is_size()) state(reading.slot).walk = 0;
  }
  resident_.insert(resident_.end(), wiring.outputs.begin(), wiring.outputs.end());
  std::erase_if(resident_, [&](NodeId id) {
    if (states_[id].walk != walks_) wiring.released.push_back(id);
    return states_[id].walk != walks_;
  });
}

void Segmenter::apply(const Wiring& wiring, const Answers& answers) {
  ensure(answers.size() == wiring.readings.size(), "every reading is answered");
  NodeId first_changed = builder_.graph().size();
  for (const NodeId id : wiring.outputs) {
    state(id).resident = true;
    if (std::exchange(state(id).known, false)) first_changed = std::min(first_changed, id);
  }
  for (size_t index = 0; index < answers.size(); ++index) {
    const Reading& reading = wiring.readings[index];
    has_answers_ = true;
    if (reading.is_size()) {
      sizes_read_[reading.slot] = {size_count_, answers[index]};
      size_count_ += static_cast<int>(answers[index].size());
      continue;
    }
    give(reading.slot, answers[index]);
    first_changed = std::min(first_changed, reading.slot);
  }
  for (const NodeId id : wiring.released) state(id).resident = false;
  reconsider_after(first_changed);
}

void Segmenter::cut(const CutRequest& request) {
  ++cuts_;
  Wiring wiring{.readings = request.readings, .loop = request.loop};
  PendingChecks::Taken taken = checks_.take();
  const std::vector<NodeId> flags = ids_of(taken.outputs);
  choose_slots(request, flags, wiring);
  ImportedSegment segment =
      extract(followed_by(wiring.outputs, flags), request.in_loop ? Place::device_in_loop : Place::device);
  wiring.inputs = std::move(segment.wiring.inputs);
  const std::optional<Answers> answers = tracer_({std::move(segment.graph), wiring, std::move(taken.checks)});
  if (!answers) {
    for (const NodeId id : resident_) builder_.output("computed", {&builder_, id});
    for (const NodeId id : wiring.outputs) builder_.output("computed", {&builder_, id});
    throw TraceEnded{};
  }
  apply(wiring, *answers);
}

ImportedSegment Segmenter::last_segment() {
  PendingChecks::Taken taken = checks_.take();
  for (const Value flags : taken.outputs) builder_.output("checks", flags);
  ImportedSegment segment;
  if (cuts_ == 0) {
    for (const Port& port : builder_.graph().inputs)
      segment.wiring.inputs.push_back(port.node < model_inputs_
                                          ? SegmentInput{port.node}
                                          : SegmentInput{.is_random_key = port.node == random_key_,
                                                         .is_live_sizes = port.node == live_sizes_});
    segment.graph = without_unused_nodes(builder_.release());
  } else {
    std::vector<NodeId> outputs;
    for (const Port& port : builder_.graph().outputs) outputs.push_back(port.node);
    segment = extract(outputs, Place::device);
    for (size_t port = 0; port < outputs.size(); ++port)
      segment.graph.outputs[port].name = builder_.graph().outputs[port].name;
  }
  segment.wiring.is_last = true;
  segment.checks = std::move(taken.checks);
  return segment;
}

Graph Segmenter::whole_graph() {
  const Graph& traced = builder_.graph();
  if (std::ssize(traced.inputs) == model_inputs_) return builder_.finish();
  Builder whole;
  for (const Origin& origin : traced.origins) whole.add_origin(origin);
  std::vector<Value> values(traced.size());
  for (NodeId id = 0; id < traced.size(); ++id) {
    Node copy = traced[id];
    for (NodeId& input : copy.inputs) input = values[input].id;
    if (copy.kind != Kind::input) {
      values[id] = whole.add(std::move(copy));
    } else if (id < model_inputs_) {
      values[id] = whole.input(traced.inputs[id].name, copy.dtype, copy.shape);
    } else {
      values[id] = whole.constant(id == random_key_ ? fixed_random_key() : given_.at(id));
    }
  }
  for (const Port& port : traced.outputs) whole.output(port.name, values[port.node]);
  return whole.finish();
}

}  // namespace outpace::onnx
