#include <algorithm>
#include <cmath>
#include <map>

#include "simplify/rules.h"

namespace outpace::onnx::simplify {
namespace {

using Renaming = std::map<std::string, std::string>;

bool keeps_all(const AxisRange& range, const Dim& dim) {
  return range.step == 1 && range.start == 0 && range.end >= (dim.is_fixed() ? dim.extent : INT32_MAX);
}

// Adding +0, or subtracting -0, turns -0 into +0, and so 1 / x from -infinity to infinity. A sum of products
// has no fixed sign of zero to begin with.
bool adds_nothing(const Editor& editor, const SourceNode& node, size_t index) {
  if (!holds_only(editor, input_name(node, index), 0)) return false;
  const Tensor& zeros = *editor.operand(node, index).constant();
  const SourceNode* other = editor.producer(input_name(node, 1 - index));
  if (!is_float(zeros.dtype()) || is_op(other, {"Conv", "ConvTranspose", "Gemm", "MatMul"})) return true;
  for (int64_t at = 0; at < zeros.size(); ++at) {
    if (std::signbit(zeros.real_at(at)) != (node.op_type == "Add")) return false;
  }
  return true;
}

// The operand that equals the node's result, provided that their shapes agree.
std::optional<size_t> unchanged_operand(const Editor& editor, const SourceNode& node) {
  const auto holds = [&](size_t index, double value) {
    return holds_only(editor, input_name(node, index), value);
  };
  if (only_reshapes(&node) || is_op(&node, {"Expand", "Tile"})) return 0;
  if (is_op(&node, {"Add", "Sub"}) && adds_nothing(editor, node, 1)) return 0;
  if (is_op(&node, {"Mul", "Div", "Pow", "And"}) && holds(1, 1)) return 0;
  if ((node.op_type == "Add" && adds_nothing(editor, node, 0)) ||
      (is_op(&node, {"Mul", "And", "Where"}) && holds(0, 1)))
    return 1;
  if (node.op_type == "Where" && holds(0, 0)) return 2;
  return std::nullopt;
}

bool copies_first_operand(const Editor& editor, const SourceNode& node) {
  const Fact& data = editor.operand(node, 0);
  if (node.op_type == "Identity") return true;
  if (is_op(&node, {"Concat", "Sum", "Max", "Min"})) return node.inputs.size() == 1;
  if (node.op_type == "Split") return node.outputs.size() == 1;
  if (is_op(&node, {"Cast", "CastLike"})) {
    return data.type != ElementType::undefined && data.type == editor.fact(node.outputs[0]).type;
  }
  if (node.op_type == "Dropout") {
    return (node.outputs.size() == 1 || node.outputs[1].empty()) &&
           (input_name(node, 2).empty() || holds_only(editor, node.inputs[2], 0));
  }
  if (const auto ranges = ranges_of(editor, &node)) {
    return std::ranges::all_of(
        *ranges, [&](const AxisRange& range) { return keeps_all(range, (*data.dims)[range.axis]); });
  }
  const std::optional<Shape> pads = pads_of(editor, &node);
  return pads && std::ranges::count(*pads, 0) == pads->size();
}

// Also renames what the node's subgraphs take from around them.
SourceNode with_inputs_renamed(SourceNode node, const Renaming& renaming) {
  const auto rename = [&](std::string& name) {
    if (const auto found = renaming.find(name); found != renaming.end()) name = found->second;
  };
  std::ranges::for_each(node.inputs, rename);
  for (auto& [name, attribute] : node.attributes) {
    const auto* subgraph = std::get_if<Subgraph>(&attribute);
    if (subgraph == nullptr) continue;
    SourceGraph inner = **subgraph;
    for (SourceNode& part : inner.nodes) part = with_inputs_renamed(std::move(part), renaming);
    for (ValueInfo& output : inner.outputs) rename(output.name);
    attribute = std::make_shared<const SourceGraph>(std::move(inner));
  }
  return node;
}

// A reshape, or a Transpose that only moves axes of extent one.
bool keeps_element_order(const Editor& editor, const SourceNode* node) {
  if (node == nullptr || node->inputs.empty()) return false;
  std::optional<Shape> order = order_of(editor, node);
  const std::optional<Dims>& dims = editor.operand(*node, 0).dims;
  if (!order || !dims) return only_reshapes(node);
  std::erase_if(*order, [&](int64_t axis) { return (*dims)[axis] == 1; });
  return std::ranges::is_sorted(*order);
}

// A constant second operand with which Reshape turns `from` into `to`: 0 copies an extent, and -1 derives
// one.
std::optional<Shape> constant_target(const Fact& from, const Dims& to, bool already_derives) {
  Shape target;
  for (int axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == 0) return std::nullopt;
    const bool copies = axis < from.rank() && (*from.dims)[axis] == to[axis];
    target.push_back(to[axis].is_fixed() ? to[axis].extent : (copies ? 0 : -1));
  }
  // Beside a copied extent that turns out to be zero, -1 has no one value.
  const auto derived = std::ranges::count(target, -1);
  const bool risks_zero = derived == 1 && !already_derives && std::ranges::count(target, 0) > 0;
  return derived > 1 || risks_zero ? std::nullopt : std::optional(target);
}

// Where a Concat builds a Reshape's target, an extent that the data has on the same axis becomes a 0.
bool copy_extents_in_target(Editor& editor, const SourceNode& node) {
  const SourceNode* concat = editor.private_producer(node, 1);
  const Fact& data = editor.operand(node, 0);
  if (!is_op(concat, {"Concat"}) || integer_or(node, "allowzero", 0) != 0) return false;
  SourceNode shorter = *concat;
  int axis = 0;
  for (std::string& part : shorter.inputs) {
    const std::optional<Dims> entries = editor.fact(part).all_entries();
    if (!entries) return false;
    const int end = axis + static_cast<int>(entries->size());
    const bool copies =
        end <= data.rank() && std::equal(entries->begin(), entries->end(), data.dims->begin() + axis);
    if (copies && !editor.fact(part).stored) part = editor.integers(Shape(entries->size(), 0));
    axis = end;
  }
  return shorter.inputs != concat->inputs &&
         editor.replace_result(
             node, editor.add({"Reshape", {node.inputs[0], editor.add(shorter)}, {}, {}, node.name}));
}

}  // namespace

bool drop_no_op(Editor& editor, const SourceNode& node) {
  if (!node.domain.empty() || input_name(node, 0).empty()) return false;
  if (copies_first_operand(editor, node)) return editor.replace_result(node, node.inputs[0]);
  const std::optional<size_t> index = unchanged_operand(editor, node);
  const std::optional<Dims>& dims = editor.fact(node.outputs[0]).dims;
  return index && dims && editor.operand(node, *index).dims == dims &&
         editor.replace_result(node, node.inputs[*index]);
}

bool inline_branch(Editor& editor, const SourceNode& node) {
  if (!is_op(&node, {"If"}) || editor.operand(node, 0).constant() == nullptr) return false;
  const Subgraph branch =
      attribute_or(node, holds_only(editor, node.inputs[0], 0) ? "else_branch" : "then_branch", Subgraph());
  if (branch == nullptr || branch->outputs.size() != node.outputs.size()) return false;
  Renaming renaming;
  for (const StoredTensor& weight : branch->initializers) renaming[weight.name] = editor.constant(weight);
  for (const int index : needed_nodes(*branch)) {
    const SourceNode& part = branch->nodes[index];
    const std::vector<std::string> outputs = editor.add_with_outputs(with_inputs_renamed(part, renaming));
    for (size_t at = 0; at < outputs.size(); ++at) renaming[part.outputs[at]] = outputs[at];
  }
  // Each result gets a node of its own first, since replacing one may rename the value behind another.
  std::vector<std::pair<std::string, std::string>> results;
  for (size_t index = 0; index < node.outputs.size(); ++index) {
    const SourceNode copy = with_inputs_renamed({"Identity", {branch->outputs[index].name}}, renaming);
    results.emplace_back(node.outputs[index], editor.add(copy));
  }
  for (const auto& [name, value] : results) editor.replace(name, value);
  return true;
}

// PyTorch's expand() compares a list of extents with -1, which no extent equals.
bool fold_shape_comparison(Editor& editor, const SourceNode& node) {
  if (!is_op(&node, {"Equal"})) return false;
  const std::optional<Dims>& entries = editor.operand(node, 0).entries;
  const std::optional<Shape> numbers = editor.operand(node, 1).integers();
  const std::optional<Shape> shape = editor.fact(node.outputs[0]).shape();
  if (!entries || !numbers || !shape || element_count(*shape) != entries->size()) return false;
  std::vector<double> equal;
  for (const Dim& entry : *entries) {
    const int64_t number = numbers->at(numbers->size() == 1 ? 0 : equal.size());
    if (!entry.symbol.empty() && (entry == kUnknownEntry || number >= 0)) return false;
    equal.push_back(entry == number ? 1 : 0);
  }
  return editor.replace_result(
      node, editor.constant(StoredTensor::of("", Tensor::of(DType::boolean, *shape, equal))));
}

// Gives a chain of reshapes, or one whose target is computed from shapes, a single constant target.
bool merge_reshapes(Editor& editor, const SourceNode& node) {
  const std::optional<Dims>& dims = editor.fact(node.outputs[0]).dims;
  if (!dims || !keeps_element_order(editor, &node)) return false;
  const std::optional<Dims>& entries = editor.operand(node, 1).entries;
  const bool is_computed = node.op_type == "Reshape" && entries;
  const bool derives = is_computed && std::ranges::count(*entries, Dim(-1)) > 0;
  const auto reshape_from = [&](const std::string& data) {
    const std::optional<Shape> target = constant_target(editor.fact(data), *dims, derives);
    return target && editor.replace_result(
                         node, editor.add({"Reshape", {data, editor.integers(*target)}, {}, {}, node.name}));
  };
  const SourceNode* earlier = editor.producer(node.inputs[0]);
  const bool is_chain =
      keeps_element_order(editor, earlier) && (only_reshapes(&node) || only_reshapes(earlier));
  if (is_chain && reshape_from(earlier->inputs[0])) return true;
  return is_computed && (reshape_from(node.inputs[0]) || copy_extents_in_target(editor, node));
}

bool merge_slices(Editor& editor, const SourceNode& node) {
  std::optional<std::vector<AxisRange>> ranges = ranges_of(editor, &node);
  const SourceNode* earlier = ranges ? editor.private_producer(node, 0) : nullptr;
  const std::optional<std::vector<AxisRange>> earlier_cuts = ranges_of(editor, earlier);
  if (!earlier_cuts) return false;
  for (const AxisRange& range : *earlier_cuts) {
    if (std::ranges::count(*ranges, range.axis, &AxisRange::axis) > 0) return false;
    ranges->push_back(range);
  }
  return editor.replace_result(node, add_slice(editor, earlier->inputs[0], *ranges));
}

bool merge_concats(Editor& editor, const SourceNode& node) {
  if (!is_op(&node, {"Concat"})) return false;
  // A chain that appends one part at a time would otherwise copy all the earlier ones at every link.
  constexpr size_t kMostMovedParts = 128;
  SourceNode merged = node;
  merged.inputs.clear();
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const SourceNode* part = editor.private_producer(node, index);
    if (is_op(part, {"Concat"}) && part->inputs.size() < kMostMovedParts &&
        integer_or(*part, "axis", 0) == integer_or(node, "axis", 0)) {
      merged.inputs.insert(merged.inputs.end(), part->inputs.begin(), part->inputs.end());
    } else {
      merged.inputs.push_back(node.inputs[index]);
    }
  }
  return merged.inputs != node.inputs && editor.replace_result(node, editor.add(merged));
}

}  // namespace outpace::onnx::simplify
