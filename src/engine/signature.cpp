#include "engine/signature.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "base/error.h"
#include "base/spelling.h"
#include "onnx/format/narrow_type.h"
#include "onnx/import/importer.h"

namespace outpace {
namespace {

using Dims = std::vector<onnx::Dim>;

bool fits(const Shape& shape, const Dims& dims) {
  return std::equal(
      shape.begin(), shape.end(), dims.begin(), dims.end(),
      [](int64_t extent, const onnx::Dim& dim) { return !dim.is_fixed() || dim.extent == extent; });
}

// The advice for data that would fit with its channels, the axis after the batch or the last, swapped over.
std::string layout_hint(const Shape& shape, const Dims& dims) {
  if (shape.size() != 4) return "";
  if (fits({shape[0], shape[3], shape[1], shape[2]}, dims)) {
    return " The data looks channels-last (NHWC) and the model takes NCHW: transpose it by (0, 3, 1, 2).";
  }
  if (fits({shape[0], shape[2], shape[3], shape[1]}, dims)) {
    return " The data looks channels-first (NCHW) and the model takes NHWC: transpose it by (0, 2, 3, 1).";
  }
  return "";
}

std::string shape_hint(const Shape& shape, const Dims& dims) {
  Shape batched = shape;
  batched.insert(batched.begin(), 1);
  const std::string batched_layout = layout_hint(batched, dims);
  if (fits(batched, dims) || !batched_layout.empty()) {
    return " The batch axis is missing: add a leading axis of extent 1." + batched_layout;
  }
  if (shape.size() > dims.size() && shape[0] == 1 && fits({shape.begin() + 1, shape.end()}, dims))
    return " The data has one axis too many: remove the leading one.";
  const std::string layout = layout_hint(shape, dims);
  return layout.empty() ? " Give it that shape, or export the model with the axes that differ dynamic."
                        : layout;
}

void check_shape(const onnx::ValueInfo& input, const Shape& shape) {
  if (!input.dims || fits(shape, *input.dims)) return;
  fail(ErrorKind::bad_input, "input '{}' has shape {}, but the model takes {}.{}", input.name,
       to_string(shape), onnx::to_string(*input.dims), shape_hint(shape, *input.dims));
}

// Rounding a float is expected; turning it into infinity, or changing an integer at all, is not.
bool survives(const Tensor& before, const Tensor& after, int64_t index) {
  if (is_float(before.dtype())) return std::isinf(before.real_at(index)) == std::isinf(after.real_at(index));
  const int64_t bits = before.get(index).integer;
  const bool same_sign = is_signed_integer(before.dtype()) == is_signed_integer(after.dtype()) || bits >= 0;
  return same_sign && bits == after.get(index).integer;
}

std::string element_as_text(const Tensor& tensor, int64_t index) {
  const Scalar value = tensor.get(index);
  if (is_float(tensor.dtype())) return fmt::format("{}", value.real);
  return tensor.dtype() == DType::u64 ? std::to_string(static_cast<uint64_t>(value.integer))
                                      : std::to_string(value.integer);
}

// Codes are not numbers, so nothing converts to or from them.
void check_codes(const onnx::ValueInfo& input, const NamedTensor& given) {
  const bool is_typed = onnx::is_narrow(given.narrow_type);
  if (is_typed ? given.narrow_type == input.type : given.tensor.dtype() == DType::u8) return;
  if (!is_typed && !onnx::is_narrow(input.type)) return;
  fail(ErrorKind::bad_input, "input '{0}' is {1}, but the model takes {2}. Convert the data to {2}{3}.",
       input.name, onnx::name_of(is_typed ? given.narrow_type : onnx::element_type_of(given.tensor.dtype())),
       onnx::name_of(input.type), is_typed ? "" : ", and give the code of each element as a uint8");
}

Tensor in_model_type(const onnx::ValueInfo& input, const Tensor& tensor) {
  const std::optional<DType> wanted = onnx::port_dtype(input.type);
  if (!wanted) {
    fail(ErrorKind::unsupported, "input '{}' is of type {}, which Outpace does not support", input.name,
         onnx::name_of(input.type));
  }
  if (tensor.dtype() == *wanted) return tensor;
  if (is_float(tensor.dtype()) != is_float(*wanted)) {
    fail(ErrorKind::bad_input, "input '{0}' is {1}, but the model takes {2}. Convert the data to {2}.",
         input.name, name_of(tensor.dtype()), name_of(*wanted));
  }
  Tensor converted = tensor.converted(*wanted);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (survives(tensor, converted, i)) continue;
    fail(ErrorKind::bad_input,
         "input '{0}' is {1}, and its element {2} ({3}) does not fit the model's {4}. Give values in the "
         "range of {4}.",
         input.name, name_of(tensor.dtype()), i, element_as_text(tensor, i), name_of(*wanted));
  }
  return converted;
}

[[noreturn]] void fail_as_given_twice(const std::string& name) {
  fail(ErrorKind::bad_input, "input '{}' is given twice. Give it once.", name);
}

}  // namespace

Tensor bound_to(const onnx::ValueInfo& input, const NamedTensor& given) {
  check_shape(input, given.tensor.shape());
  check_codes(input, given);
  return in_model_type(input, given.tensor);
}

Signature::Signature(const onnx::Source& source)
    : inputs_(onnx::declared_inputs(source)), overridable_(onnx::overridable_inputs(source)) {
  for (const onnx::ValueInfo& input : inputs_) {
    positions_.emplace(input.name, names_.size());
    names_.push_back(input.name);
  }
  for (const auto& [name, position] : positions_) by_name_.push_back(position);
  for (size_t i = 0; i < overridable_.size(); ++i) overridable_positions_.emplace(overridable_[i].name, i);
}

std::vector<std::string> Signature::all_names() const {
  std::vector<std::string> names = names_;
  for (const onnx::ValueInfo& input : overridable_) names.push_back(input.name);
  return names;
}

bool Signature::is_dynamic() const {
  return std::any_of(inputs_.begin(), inputs_.end(), [](const onnx::ValueInfo& input) {
    return !input.dims ||
           !std::all_of(input.dims->begin(), input.dims->end(), std::mem_fn(&onnx::Dim::is_fixed));
  });
}

size_t Signature::position_of(const std::string& name) const {
  const auto found = positions_.find(name);
  if (found != positions_.end()) return found->second;
  if (is_overridable(name)) {
    fail(ErrorKind::bad_input,
         "input '{}' has an initializer, so only a call can give it a shape or a value.", name);
  }
  fail(ErrorKind::bad_input, "the model has no input '{}'. {}", name, suggest_among(name, all_names()));
}

InputShapes Signature::checked(const InputShapes& shapes) const {
  InputShapes named;
  for (const auto& [name, shape] : shapes) {
    if (name.empty() && inputs_.size() != 1) {
      fail(ErrorKind::bad_input, "say which input has shape {0}, as NAME:{0}. The inputs are: {1}.",
           to_string(shape), joined(names_));
    }
    if (!has_input(name) && name.find(',', name.find(':')) != std::string::npos) {
      fail(ErrorKind::bad_input, "'{}:{}' looks like a list of shapes. Give each with a --shape of its own.",
           name, to_string(shape));
    }
    const onnx::ValueInfo& input = inputs_[name.empty() ? 0 : position_of(name)];
    check_shape(input, shape);
    if (!named.emplace(input.name, shape).second)
      fail(ErrorKind::bad_input, "input '{}' has shapes with and without its name. Name it in all.",
           input.name);
  }
  return named;
}

std::vector<const NamedTensor*> Signature::in_graph_order(const std::vector<NamedTensor>& tensors) const {
  std::vector<const NamedTensor*> ordered(inputs_.size(), nullptr);
  for (const NamedTensor& given : tensors) {
    if (given.name.empty() || is_overridable(given.name)) continue;
    const NamedTensor*& slot = ordered[position_of(given.name)];
    if (slot != nullptr) fail_as_given_twice(given.name);
    slot = &given;
  }
  auto vacant = ordered.begin();
  for (const NamedTensor& given : tensors) {
    if (!given.name.empty()) continue;
    vacant = std::find(vacant, ordered.end(), nullptr);
    if (vacant == ordered.end()) {
      fail(ErrorKind::bad_input, "too many inputs: the model takes {} ({}) and was given {}.", inputs_.size(),
           joined(names_), tensors.size());
    }
    *vacant = &given;
  }
  return ordered;
}

std::vector<Tensor> Signature::bind(const std::vector<NamedTensor>& tensors) const {
  const std::vector<const NamedTensor*> ordered = in_graph_order(tensors);
  std::vector<Tensor> bound;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (ordered[i] == nullptr) {
      fail(ErrorKind::bad_input, "input '{}' is missing. Give a tensor for each of: {}.", names_[i],
           joined(names_));
    }
    bound.push_back(bound_to(inputs_[i], *ordered[i]));
  }
  return bound;
}

std::vector<NamedTensor> Signature::bind_overrides(const std::vector<NamedTensor>& tensors) const {
  if (overridable_.empty()) return {};
  std::map<size_t, const NamedTensor*> ordered;
  for (const NamedTensor& given : tensors) {
    const auto found = overridable_positions_.find(given.name);
    if (found != overridable_positions_.end() && !ordered.emplace(found->second, &given).second)
      fail_as_given_twice(given.name);
  }
  std::vector<NamedTensor> bound;
  bound.reserve(ordered.size());
  for (const auto& [position, given] : ordered)
    bound.push_back({given->name, bound_to(overridable_[position], *given)});
  return bound;
}

InputShapes Signature::shapes_of(const std::vector<Tensor>& bound) const {
  InputShapes shapes;
  for (size_t i = 0; i < names_.size(); ++i) shapes[names_[i]] = bound[i].shape();
  return shapes;
}

void Signature::read_shapes(const std::vector<DeviceTensor>& tensors, std::span<const size_t> overridden,
                            InputShapes& shapes) const {
  if (tensors.size() != inputs_.size() + overridden.size()) {
    fail(ErrorKind::bad_input, "the model takes {} ({}) and was given {}.", counted(inputs_.size(), "input"),
         joined(names_), tensors.size());
  }
  for (size_t i = 0; i < tensors.size(); ++i) {
    const onnx::ValueInfo& input =
        i < inputs_.size() ? inputs_[i] : overridable_[overridden[i - inputs_.size()]];
    check_shape(input, tensors[i].shape);
    if (onnx::port_dtype(input.type) != tensors[i].dtype) {
      fail(ErrorKind::bad_input, "input '{0}' is {1}, but the model takes {2}. Convert the data to {2}.",
           input.name, name_of(tensors[i].dtype), onnx::name_of(input.type));
    }
  }
  if (shapes.size() != inputs_.size()) {
    shapes.clear();
    for (const std::string& name : names_) shapes[name];
  }
  auto entry = shapes.begin();
  for (const size_t position : by_name_) (entry++)->second = tensors[position].shape;
  for (size_t i = 0; i < overridden.size(); ++i)
    shapes[overridable_[overridden[i]].name] = tensors[inputs_.size() + i].shape;
}

}  // namespace outpace
