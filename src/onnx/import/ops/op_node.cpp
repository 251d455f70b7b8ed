#include "onnx/import/ops/op_node.h"

#include "base/model_limits.h"
#include "onnx/import/ops/control_context.h"

namespace outpace::onnx {
namespace {

Tensor known_list(const OpNode& node, int index) {
  const int64_t length = element_count(node.input(index).shape());
  require_within_limit(length <= kMostParts, "input {} lists {} numbers, and the limit is {}", index, length,
                       kMostParts);
  return node.known_input(index);
}

}  // namespace

OpNode::OpNode(ImportContext& context, const SourceNode& node, int opset, Bindings inputs,
               AttributeViews attributes)
    : context_(context),
      node_(node),
      opset_(opset),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)) {}

const Binding& OpNode::binding(int index) const {
  static const Binding kAbsent;
  return index < input_count() ? inputs_[index] : kAbsent;
}

bool OpNode::has_input(int index) const { return !std::holds_alternative<Absent>(binding(index)); }

Value OpNode::input(int index) const {
  require(has_input(index), "input {} is missing", index);
  return tensor_of(inputs_[index]);
}

std::optional<Value> OpNode::optional_input(int index) const {
  if (!has_input(index)) return std::nullopt;
  return input(index);
}

std::vector<Value> OpNode::inputs() const {
  std::vector<Value> values = {input(0)};
  for (int index = 1; index < input_count(); ++index) values.push_back(input(index));
  return values;
}

const Sequence& OpNode::sequence(int index) const {
  require(std::holds_alternative<Sequence>(binding(index)), "input {} is not a sequence", index);
  return std::get<Sequence>(inputs_[index]);
}

Tensor OpNode::known_input(int index) const {
  const Value value = input(index);
  if (element_count(value.shape()) == 0) return {value.dtype(), value.shape()};
  if (std::optional<Tensor> folded = context_.fold(value)) return std::move(*folded);
  return context_.read(value, {}, describe_input(node_, index));
}

Shape OpNode::known_integers(int index) const {
  return known_list(*this, index).converted(DType::i64).integers();
}

std::vector<double> OpNode::known_reals(int index) const {
  const Tensor tensor = known_list(*this, index);
  std::vector<double> values(tensor.size());
  for (int64_t position = 0; position < tensor.size(); ++position)
    values[position] = tensor.real_at(position);
  return values;
}

Tensor OpNode::known_scalar(int index) const {
  require(element_count(input(index).shape()) == 1, "input {} must have one element", index);
  return known_input(index);
}

int64_t OpNode::known_integer(int index) const {
  return known_scalar(index).converted(DType::i64).integers()[0];
}

double OpNode::known_real(int index) const { return known_scalar(index).real_at(0); }

std::optional<Shape> OpNode::moved_integers(std::string_view name, int since, int index) const {
  if (opset_ >= since) return has_input(index) ? std::optional(known_integers(index)) : std::nullopt;
  require(!has_input(index), "'{}' is an attribute before opset {}, not an input", name, since);
  const auto* values = find<Shape>(name);
  return values != nullptr ? std::optional(*values) : std::nullopt;
}

const Attribute* OpNode::find_attribute(std::string_view name) const {
  const auto found = attributes_.find(name);
  if (found == attributes_.end()) return nullptr;
  read_->insert(found->second);
  return found->second;
}

void OpNode::reject_attribute(std::string_view name, std::string_view problem) {
  fail(ErrorKind::invalid_model, "attribute '{}' {}", name, problem);
}

int64_t OpNode::integer(std::string_view name, int64_t fallback) const {
  const auto* value = find<int64_t>(name);
  return value != nullptr ? *value : fallback;
}

double OpNode::real(std::string_view name, float fallback) const {
  const auto* value = find<float>(name);
  return value != nullptr ? *value : fallback;
}

Shape OpNode::integers(std::string_view name, const Shape& fallback) const {
  const auto* values = find<Shape>(name);
  return values != nullptr && !values->empty() ? *values : fallback;
}

std::string_view OpNode::choice(std::string_view name,
                                std::initializer_list<std::string_view> options) const {
  const auto* value = find<std::string>(name);
  if (value == nullptr || value->empty()) return *options.begin();
  for (const std::string_view option : options) {
    if (option == *value) return option;
  }
  refuse("{} '{}' is not implemented", name, *value);
}

DType OpNode::dtype(std::string_view name, DType fallback) const {
  const auto type = static_cast<ElementType>(integer(name, 0));
  return type == ElementType::undefined ? fallback : supported_dtype(type);
}

std::optional<std::string_view> OpNode::first_unread_attribute() const {
  for (const auto& [name, value] : attributes_) {
    if (!read_->contains(value)) return name;
  }
  return std::nullopt;
}

OpNode OpNode::with_inputs(Bindings inputs) const {
  OpNode copy = *this;
  copy.inputs_ = std::move(inputs);
  return copy;
}

OpNode OpNode::with_input(int index, Binding input) const {
  OpNode copy = *this;
  if (index >= input_count()) copy.inputs_.resize(index + 1);
  copy.inputs_[index] = std::move(input);
  return copy;
}

OpNode OpNode::with_attribute(std::string_view name, const Attribute& value) const {
  OpNode copy = *this;
  ignore(name);
  copy.attributes_[name] = &value;
  return copy;
}

OpNode OpNode::with_attributes_after(std::string_view prefix) const {
  OpNode copy = *this;
  copy.attributes_.clear();
  for (const auto& [name, value] : attributes_) {
    if (name.starts_with(prefix)) copy.attributes_[name.substr(prefix.size())] = value;
  }
  return copy;
}

OpNode OpNode::at_opset(int opset) const {
  OpNode copy = *this;
  copy.opset_ = opset;
  return copy;
}

Value tensor_of(const Binding& binding) {
  if (const auto* narrow = std::get_if<Narrow>(&binding)) {
    refuse("{} is supported only in casts, quantization and dequantization", name_of(narrow->type));
  }
  require(std::holds_alternative<Value>(binding), "expected a tensor, not a sequence or an empty optional");
  return std::get<Value>(binding);
}

DType supported_dtype(ElementType type) {
  const std::optional<DType> dtype = dtype_of(type);
  if (!dtype) refuse("tensors of {} are not supported", name_of(type));
  return *dtype;
}

}  // namespace outpace::onnx
