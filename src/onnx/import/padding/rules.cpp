#include "onnx/import/padding/rules.h"

#include "onnx/import/custom_operators.h"
#include "onnx/import/ops/helpers.h"

namespace outpace::onnx {
namespace {

bool is_padded(const Binding& binding) { return std::holds_alternative<Padded>(binding); }

PaddingRules all_rules() {
  PaddingRules rules;
  for (const auto family :
       {arithmetic_padding_rules, indexing_padding_rules, resizing_padding_rules, selection_padding_rules,
        sequence_padding_rules, shape_padding_rules, slicing_padding_rules, window_padding_rules})
    rules.merge(family());
  return rules;
}

Bindings apply_rule(const std::string& name, const PaddedNode& call) {
  static const PaddingRules kRules = all_rules();
  Padder& padder = call.padder;
  Bindings inputs;
  for (int index = 0; index < call.node.input_count(); ++index) {
    const Binding& input = call.node.binding(index);
    inputs.push_back(is_padded(input) ? padder.bound(padder.view(input)) : input);  // it may no longer vary
  }
  const OpNode current = call.node.with_inputs(inputs);
  const auto gives_sizes = [&](int index) {
    return index < 0 || (current.has_input(index) && !is_padded(inputs[index]) &&
                         !current.context().fold(current.input(index)));
  };
  const auto rule = kRules.find(name);
  const bool takes_padded = std::ranges::any_of(inputs, is_padded);
  if (takes_padded && rule == kRules.end()) fail_to_pad("an input whose size varies");
  const bool applies =
      takes_padded || (rule != kRules.end() && std::ranges::any_of(rule->second.size_inputs, gives_sizes));
  Bindings results = applies ? rule->second.apply(call.as(current)) : apply_function(call.function, current);
  if (applies && name != "If")
    padder.counts().charge(inputs, results);  // a branch's nodes pay for themselves
  for (Binding& result : results) {
    if (auto* value = std::get_if<Value>(&result)) *value = padder.simplified(*value);
  }
  return results;
}

}  // namespace

void fail_to_pad(std::string_view what) { throw NotPaddable{fmt::format("{} is not supported", what)}; }

void require_static(const Padded& x, const Axes& axes) {
  for (const int axis : axes) {
    if (x.extents.at(axis).varies()) fail_to_pad(fmt::format("an axis {} whose size varies", axis));
  }
}

Sizes broadcast_sizes(const Sizes& left, const Sizes& right) {
  if (left.size() < right.size()) return broadcast_sizes(right, left);
  Sizes extents = left;
  for (size_t axis = 0; axis < right.size(); ++axis) {
    Size& extent = extents[left.size() - right.size() + axis];
    if (!right[axis].is(1)) extent = extent.is(1) ? right[axis] : extent.algebra->unify(extent, right[axis]);
  }
  return extents;
}

Padded aligned(const Padded& x, const Sizes& extents) {
  Padded result = x;
  for (size_t axis = 0; axis < x.extents.size(); ++axis) {
    if (!x.extents[axis].is(1)) result.extents[axis] = extents[extents.size() - x.extents.size() + axis];
  }
  result.value = Padder::fitted(x.value, result.extents);
  return result;
}

Sizes PaddedNode::sizes(int index) const {
  const Padded list = input(index);
  require_static(list, padded_axes(list));
  require(!is_float(list.value.dtype()), "input {} must hold integers", index);
  return padder.sizes_in(list.value, fmt::format("input {}", index));
}

std::vector<Value> PaddedNode::at_capacity(const std::vector<Value>& inputs) const {
  Bindings bindings(inputs.begin(), inputs.end());
  for (int index = static_cast<int>(inputs.size()); index < node.input_count(); ++index) {
    bindings.push_back(node.binding(index));
    if (is_padded(bindings.back())) fail_to_pad(fmt::format("an input {} whose size varies", index));
  }
  std::vector<Value> values;
  for (const Binding& result : apply_function(function, node.with_inputs(bindings))) {
    if (!std::holds_alternative<Value>(result)) fail_to_pad("a result of this type");
    values.push_back(tensor_of(result));
  }
  return values;
}

Bindings PaddedNode::results_like(const std::vector<Value>& values, const Sizes& extents) const {
  Bindings results;
  for (const Value value : values) {
    if (std::ssize(results) == node.output_count()) break;
    if (value.rank() != extents.size()) fail_to_pad(fmt::format("output {}", results.size()));
    Sizes own = padder.constants(value.shape());
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (extents[axis].varies()) own[axis] = extents[axis];
    }
    results.push_back(padder.bound({value, own}));
  }
  return results;
}

Bindings PaddedNode::along_static(const Axes& mixed) const {
  const Padded x = input(0);
  require_static(x, mixed);
  return results_like(at_capacity({x.value}), x.extents);
}

Bindings apply_with_padding(Padder& padder, const SourceNode& source, const OpFunction& function,
                            const OpNode& node) {
  const std::string name = full_name(source.domain, source.op_type);
  // Their steps are planned apart from the sizes that they are given.
  if (name == "Loop" || name == "Scan" || name == "SequenceMap") fail_to_pad("a loop");
  if (name.starts_with("Random") && !padder.padding().may_draw) fail_to_pad("a fixed random key");
  // The node is imported again, and must not pick its elements a second time.
  const auto read_counts = [&](const Sizes& sizes) {
    padder.read_counts(sizes, padder.counts().picked_for(sizes));
  };
  while (true) {
    try {
      return apply_rule(name, {node, padder, source.op_type, function});
    } catch (const CountsNeeded& needed) {
      read_counts(needed.sizes);
    } catch (const NotPaddable&) {
      // The obstacle may be no more than the wide bounds of a count.
      const Sizes unread = padder.counts().unread_sizes();
      if (unread.empty()) throw;
      read_counts(unread);
    }
  }
}

}  // namespace outpace::onnx
