#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/repetition.h"
#include "onnx/import/ops/slicing.h"
#include "onnx/import/ops/table.h"

// Sequences and optionals exist only during the import, so a position that depends on data is read back.
namespace outpace::onnx {
namespace {

// `most` is the last valid position.
int64_t position_in(const OpNode& node, int index, int64_t most) {
  const int64_t length = std::ssize(node.sequence(0));
  const int64_t given = node.has_input(index) ? node.known_integer(index) : most;
  if (node.has_input(index) && most >= 0) checked_range(node, node.input(index), -length, most, "position");
  require(given >= -length && given <= most && most >= 0, "position {} is outside a sequence of {}", given,
          length);
  return given < 0 ? given + length : given;
}

Bindings empty(const OpNode& node) {
  node.ignore("dtype");
  return {Sequence{}};
}

Bindings construct(const OpNode& node) { return {node.inputs()}; }

Value length(const OpNode& node) {
  return node.builder().constant(Tensor::of_integers({}, {std::ssize(node.sequence(0))}));
}

Value element(const OpNode& node) {
  return node.sequence(0)[position_in(node, 1, std::ssize(node.sequence(0)) - 1)];
}

Bindings insert(const OpNode& node) {
  Sequence sequence = node.sequence(0);
  sequence.insert(sequence.begin() + position_in(node, 2, std::ssize(sequence)), node.input(1));
  return {sequence};
}

Bindings erase(const OpNode& node) {
  Sequence sequence = node.sequence(0);
  sequence.erase(sequence.begin() + position_in(node, 1, std::ssize(sequence) - 1));
  return {sequence};
}

Value join(const OpNode& node) {
  Sequence parts = node.sequence(0);
  require(!parts.empty(), "the sequence is empty");
  const bool stacks = node.flag("new_axis");
  const int axis = resolve_axis(node.required<int64_t>("axis"), parts[0].rank() + (stacks ? 1 : 0));
  if (stacks) {
    for (Value& part : parts) part = insert_axis(part, axis);
  }
  return concat_across_cuts(ControlContext::of(node), parts, axis);
}

Bindings split_to_sequence(const OpNode& node) {
  const Value x = node.input(0);
  const int axis = resolve_axis(node.integer("axis", 0), x.rank());
  const bool keeps_axis = node.flag("keepdims", true) || node.has_input(1);
  const bool lists_sizes = node.has_input(1) && node.input(1).rank() > 0;
  const Shape sizes = lists_sizes
                          ? node.known_integers(1)
                          : chunk_sizes(x.extent(axis), node.has_input(1) ? node.known_integer(1) : 1);
  Sequence parts = split_into(x, axis, sizes);
  if (!keeps_axis) {
    for (Value& part : parts) part = drop_axes(part, {axis});
  }
  return {parts};
}

Bindings wrap(const OpNode& node) {
  node.ignore("type");
  return {node.binding(0)};
}

Value holds_element(const OpNode& node) {
  return node.builder().scalar(DType::boolean, node.has_input(0) ? 1 : 0);
}

Bindings unwrap(const OpNode& node) {
  require(node.has_input(0), "the optional is empty");
  return {node.binding(0)};
}

}  // namespace

OpTable sequence_ops() {
  return {
      {"ConcatFromSequence", join},
      {"Optional", wrap},
      {"OptionalGetElement", unwrap},
      {"OptionalHasElement", holds_element},
      {"SequenceAt", element},
      {"SequenceConstruct", construct},
      {"SequenceEmpty", empty},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", length},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace outpace::onnx
