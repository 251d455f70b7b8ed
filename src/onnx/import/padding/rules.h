#pragma once

#include "onnx/import/ops/table.h"
#include "onnx/import/padding/padder.h"

namespace outpace::onnx {

// How operators treat padded tensors. A rule masks the padding wherever its operator mixes positions, has the
// ordinary function work at capacity, and says what the live extents of the results are. It must accept no
// more than the operator does, so each demand on a size is a guard. A model that meets no rule is planned
// exactly.

// A node as its rule sees it.
struct PaddedNode {
  const OpNode& node;
  Padder& padder;
  std::string_view op_type;
  const OpFunction& function;

  PaddedNode as(const OpNode& other) const { return {other, padder, op_type, function}; }
  Padded input(int index) const { return padder.view(node.binding(index)); }
  Sizes sizes(int index) const;  // the integers in an input, which may have to be read back
  Size integer(int64_t number) const { return padder.algebra().integer(number); }
  Size unify(Size left, Size right) const { return padder.algebra().unify(left, right); }
  void guard(Size condition) const { padder.algebra().guard(condition); }
  // For a rule that would be wrong for an empty axis, which a count can make.
  void require_some(Size extent) const {
    if (extent.varies()) guard(at_most(integer(1), extent));
  }

  // The ordinary function's results, with these in place of the node's first inputs.
  std::vector<Value> at_capacity(const std::vector<Value>& inputs) const;
  Bindings result(Value value, Sizes extents) const { return {padder.bound({value, std::move(extents)})}; }
  // Each result takes those of `extents` that vary, and keeps its own on the other axes.
  Bindings results_like(const std::vector<Value>& values, const Sizes& extents) const;
  // For an operator that treats each position of input 0 alone, except along `mixed`, which must not vary.
  Bindings along_static(const Axes& mixed) const;
};

[[noreturn]] void fail_to_pad(std::string_view what);  // which "is not supported" completes
void require_static(const Padded& x, const Axes& axes);
// The extents of operands that are broadcast together, as NumPy does.
Sizes broadcast_sizes(const Sizes& left, const Sizes& right);
// An operand at the capacities of the `extents` that it is broadcast to. Its axes of extent one stay so.
Padded aligned(const Padded& x, const Sizes& extents);

// `second` begins where the live elements of `first` end. They agree on the other axes.
Padded appended(const PaddedNode& call, const Padded& first, const Padded& second, int axis);
// As Pad does, in one of its modes.
Padded padded_along(const PaddedNode& call, Padded x, int axis, Size before, Size after, Value fill,
                    std::string_view mode = "constant");
Sizes joined_sizes(Sizes first, const Sizes& second, size_t second_begins);
// Checks indices into a live extent, and gives them as indices into its capacity. Those in their own padding
// become zero.
Value live_indices(const PaddedNode& call, const Padded& indices, Size extent, bool may_be_negative = true,
                   std::string_view noun = "index");

struct PaddingRule {
  Bindings (*apply)(const PaddedNode&);
  // It applies if an input is padded, or if one of these is not constant. -1 stands for always.
  std::vector<int> size_inputs;
};
// By operator, after "domain." for those of other domains.
using PaddingRules = std::map<std::string_view, PaddingRule>;

PaddingRules arithmetic_padding_rules();
PaddingRules indexing_padding_rules();
PaddingRules resizing_padding_rules();
PaddingRules selection_padding_rules();
PaddingRules sequence_padding_rules();
PaddingRules shape_padding_rules();
PaddingRules slicing_padding_rules();
PaddingRules window_padding_rules();

// Applies an operator in an import with padding.
Bindings apply_with_padding(Padder& padder, const SourceNode& source, const OpFunction& function,
                            const OpNode& node);

}  // namespace outpace::onnx
