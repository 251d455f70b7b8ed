#pragma once

#include <functional>
#include <unordered_map>

#include "onnx/import/ops/control_context.h"
#include "onnx/import/padding/counts.h"
#include "onnx/import/trace.h"

namespace outpace::onnx {

// Connects the sizes of an import with padding to the values of its graph.
class Padder {
 public:
  Padder(ControlContext& context, const Padding& padding) : context_(context), padding_(padding) {}

  const Padding& padding() const { return padding_; }
  SizeAlgebra& algebra() { return algebra_; }
  DeviceCounts& counts() { return counts_; }

  Sizes extents_of_input(size_t index);
  bool is_cleared(size_t input) const;  // whether a call fills its padding with zeros
  Binding poisoned(const Padded& input);

  // Any tensor, at the capacities that its extents have now.
  Padded view(const Binding& binding);
  Sizes constants(const Shape& numbers);
  // An ordinary Value if no extent varies. `tensor.value` must have room for the live elements.
  Binding bound(Padded tensor);
  // Crops or pads each axis to its capacity.
  static Value fitted(Value x, const Sizes& extents);

  // A size as a rank-0 value of the graph.
  Value scalar(Size size, DType dtype = DType::i32);
  // 0 to the capacity, as int32 along one axis of a tensor of `rank`.
  Value positions(Size extent, int axis, int rank);
  Value is_live(const Padded& x, const Axes& axes);  // boolean, ready to broadcast
  // With `fill` in the padding of `axes`. It selects and never multiplies, because padding may hold NaN.
  Value masked(const Padded& x, Axes axes, double fill);

  // Whether a small value follows from sizes and constants alone, and is no constant itself.
  bool follows_from_sizes(Value value);
  // The elements of such a value or of a constant, if formulas can express them.
  std::optional<Sizes> formulas_of(Value value);
  // The same, reading back the integers that depend on data. `what` is as for ImportContext::read.
  Sizes sizes_in(Value value, std::string_view what);
  void read_together(const std::vector<Value>& values, std::string_view what);  // ahead of that, in one wait
  // The number of elements that an operator picks, as a size.
  Size count(Value total, Value picked, std::string_view what);
  void read_counts(const Sizes& sizes, const std::vector<Value>& kept);
  void read_extents_of(const Bindings& outputs);  // of the model
  // The constant that a value is for the whole bucket, or else the value.
  Value simplified(Value value);

  void note_output(const Sizes& extents);   // of the model's next
  void describe(ImportedSegment& segment);  // tells it of the sizes so far

 private:
  enum class Source : uint8_t { constants, sizes, data };

  int slot_of(Size size);
  void list_unread(Value value, std::string_view what, std::vector<SizeRequest>& requests);
  Value computed_on_device(Size size);
  Source source_of(Value value);
  using Operands = std::function<std::optional<Sizes>(Value)>;
  std::optional<Sizes> derive(Value value, const Operands& operand_of);

  ControlContext& context_;
  const Padding& padding_;
  SizeAlgebra algebra_;
  DeviceCounts counts_{context_, padding_, algebra_};
  std::optional<Value> live_sizes_;
  Sizes slots_;
  std::vector<Sizes> outputs_;
  std::vector<Axes> output_slots_;
  std::vector<Source> sources_;  // by node
  std::unordered_map<NodeId, std::optional<Sizes>> formulas_;
};

Axes padded_axes(const Padded& x);

}  // namespace outpace::onnx
