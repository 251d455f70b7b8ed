#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"
#include "ir/builder.h"
#include "onnx/format/source.h"
#include "onnx/import/padding/sizes.h"

namespace outpace::onnx {

// An omitted input, or an optional that holds nothing.
struct Absent {};

// A tensor of a type that has no DType, such as int4 or float8. `value` holds its numbers in a wider one.
struct Narrow {
  Value value;
  ElementType type;
};

// A tensor whose extents vary from call to call. `value` has their capacities, with the live elements in its
// leading corner. The padding beyond them may hold anything, NaN too. Only the rules of padding/ take one.
struct Padded {
  Value value;
  Sizes extents;
  Axes zeroed;                                 // along which the padding is known to be zeros
  std::optional<std::pair<Size, Size>> range;  // of the live elements, if they count positions
};

using Sequence = std::vector<Value>;

// What an ONNX name stands for. An optional that holds something is that thing.
using Binding = std::variant<Absent, Value, Narrow, Sequence, Padded>;
using Bindings = std::vector<Binding>;

// What an operator may ask of the import in progress.
class ImportContext {
 public:
  virtual ~ImportContext() = default;
  virtual const Source& source() const = 0;
  virtual Builder& builder() = 0;
  virtual std::optional<Tensor> fold(Value value) = 0;  // nothing if it depends on the model's inputs
  // The elements of `value`. If they depend on the model's inputs, the run is cut here to read them back.
  // `kept` are the values that the operator goes on to use, so that they are not computed twice. `what` is
  // for reports, such as "the number of boxes".
  virtual Tensor read(Value value, const std::vector<Value>& kept, std::string_view what) = 0;
  virtual int64_t count_draw() = 0;  // how many random operators were evaluated before this call
  // Inlines a subgraph of the current node.
  virtual Bindings run(const SourceGraph& graph, const Bindings& arguments) = 0;
};

using AttributeViews = std::map<std::string_view, const Attribute*>;

// An ONNX node as the function for its operator sees it. It records which attributes were asked for, and
// the importer refuses a node that has any other: no attribute can be ignored by oversight.
class OpNode {
 public:
  OpNode(ImportContext& context, const SourceNode& node, int opset, Bindings inputs,
         AttributeViews attributes);

  ImportContext& context() const { return context_; }
  Builder& builder() const { return context_.builder(); }
  int opset() const { return opset_; }

  int input_count() const { return static_cast<int>(inputs_.size()); }
  int output_count() const { return static_cast<int>(node_.outputs.size()); }
  bool has_input(int index) const;
  bool has_output(int index) const { return index < output_count() && !node_.outputs[index].empty(); }

  const Binding& binding(int index) const;  // Absent beyond the last
  Value input(int index) const;
  std::optional<Value> optional_input(int index) const;
  std::vector<Value> inputs() const;
  const Sequence& sequence(int index) const;

  // Inputs whose values must be known now. If one depends on the model's inputs, the run is cut to read it.
  Tensor known_input(int index) const;
  Shape known_integers(int index) const;
  std::vector<double> known_reals(int index) const;
  int64_t known_integer(int index) const;
  double known_real(int index) const;
  // A list that was the attribute `name` until opset `since` made it input `index`.
  std::optional<Shape> moved_integers(std::string_view name, int since, int index) const;

  // T is one of Attribute's types.
  template <typename T>
  const T* find(std::string_view name) const {
    const Attribute* attribute = find_attribute(name);
    if (attribute == nullptr) return nullptr;
    const T* value = std::get_if<T>(attribute);
    if (value == nullptr) reject_attribute(name, "has the wrong type");
    return value;
  }
  template <typename T>
  const T& required(std::string_view name) const {
    const T* value = find<T>(name);
    if (value == nullptr) reject_attribute(name, "is missing");
    return *value;
  }
  int64_t integer(std::string_view name, int64_t fallback) const;
  bool flag(std::string_view name, bool fallback = false) const {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double real(std::string_view name, float fallback) const;
  Shape integers(std::string_view name, const Shape& fallback) const;
  // The first option is the default, and a value that is not among them is refused.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> options) const;
  DType dtype(std::string_view name, DType fallback) const;
  void ignore(std::string_view name) const { find_attribute(name); }  // it has no effect on the result

  std::optional<std::string_view> first_unread_attribute() const;

  // Copies, for an operator that is written as another. What a copy reads counts as read by this node.
  OpNode with_inputs(Bindings inputs) const;
  OpNode with_input(int index, Binding input) const;
  OpNode with_attribute(std::string_view name, const Attribute& value) const;  // which must outlive the copy
  OpNode with_attributes_after(std::string_view prefix) const;  // only those, and without the prefix
  OpNode at_opset(int opset) const;

 private:
  const Attribute* find_attribute(std::string_view name) const;
  [[noreturn]] static void reject_attribute(std::string_view name, std::string_view problem);
  Tensor known_scalar(int index) const;

  ImportContext& context_;
  const SourceNode& node_;
  int opset_;
  Bindings inputs_;
  AttributeViews attributes_;
  std::shared_ptr<std::set<const Attribute*>> read_ = std::make_shared<std::set<const Attribute*>>();
};

// The importer adds the node's name to the messages of both.
template <typename... Args>
void require(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) fail(ErrorKind::invalid_model, format, std::forward<Args>(args)...);
}
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::unsupported, format, std::forward<Args>(args)...);
}

Value tensor_of(const Binding& binding);  // fails unless it is an ordinary tensor
DType supported_dtype(ElementType type);  // refuses one that has no DType

}  // namespace outpace::onnx
