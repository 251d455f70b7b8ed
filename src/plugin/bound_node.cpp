#include "plugin/bound_node.h"

#include <algorithm>
#include <deque>

#include "base/fingerprint.h"
#include "base/ranges.h"
#include "cuda/driver/interop.h"
#include "onnx/format/narrow_type.h"

namespace outpace::plugin {
namespace {

using onnx::ElementType;
using onnx::TensorType;

constexpr size_t kMostAxes = 64, kMostOmittedOutputs = 1024;

ErrorKind kind_of(outpace_status status) {
  switch (status) {
    case OUTPACE_INVALID_MODEL: return ErrorKind::invalid_model;
    case OUTPACE_UNSUPPORTED: return ErrorKind::unsupported;
    case OUTPACE_DEVICE_ERROR: return ErrorKind::device;
    default: return ErrorKind::bad_input;
  }
}

bool is_present(const TensorType& type) { return type.element != ElementType::undefined; }

ResultType stored_as(const TensorType& type) {
  return is_present(type) ? ResultType{*onnx::port_dtype(type.element), type.shape}
                          : ResultType{DType::u8, {0}};
}

outpace_tensor view_of(const TensorType& type, const void* data, outpace_memory memory) {
  return {const_cast<void*>(data), static_cast<outpace_type>(type.element), memory, type.shape.size(),
          type.shape.data()};
}

template <typename Item>
bool read_one(const onnx::Attribute& value, std::vector<Item>& items) {
  const auto* item = std::get_if<Item>(&value);
  if (item != nullptr) items = {*item};
  return item != nullptr;
}

template <typename Item>
bool read_list(const onnx::Attribute& value, std::vector<Item>& items) {
  const auto* list = std::get_if<std::vector<Item>>(&value);
  if (list != nullptr) items = *list;
  return list != nullptr;
}

template <typename Item>
const Item* null_if_empty(const std::vector<Item>& items) {
  return items.empty() ? nullptr : items.data();
}

// A copy of one of a node's attributes in the C API's terms. It refuses one that has none, such as a
// subgraph.
class AttributeCopy {
 public:
  AttributeCopy(std::string_view name, const onnx::Attribute& value) : name_(name), kind_(store(value)) {
    for (const std::string& text : strings_) {
      string_pointers_.push_back(text.c_str());
      string_sizes_.push_back(text.size());
    }
  }
  AttributeCopy(const AttributeCopy&) = delete;  // it points into itself
  AttributeCopy& operator=(const AttributeCopy&) = delete;

  outpace_attribute view() const {
    const bool is_tensor = kind_ == OUTPACE_ATTRIBUTE_TENSOR;
    return {.name = name_.c_str(),
            .kind = kind_,
            .count = is_tensor ? 1 : floats_.size() + ints_.size() + strings_.size(),
            .floats = null_if_empty(floats_),
            .ints = null_if_empty(ints_),
            .strings = null_if_empty(string_pointers_),
            .string_sizes = null_if_empty(string_sizes_),
            .tensor = is_tensor ? &tensor_ : nullptr};
  }

  auto fingerprint_fields() const {
    return std::tuple(name_, kind_, floats_, ints_, strings_, tensor_.type, elements_.shape(),
                      elements_.content());
  }

 private:
  outpace_attribute_kind store(const onnx::Attribute& value) {
    if (read_one(value, floats_)) return OUTPACE_ATTRIBUTE_FLOAT;
    if (read_one(value, ints_)) return OUTPACE_ATTRIBUTE_INT;
    if (read_one(value, strings_)) return OUTPACE_ATTRIBUTE_STRING;
    if (read_list(value, floats_)) return OUTPACE_ATTRIBUTE_FLOATS;
    if (read_list(value, ints_)) return OUTPACE_ATTRIBUTE_INTS;
    if (read_list(value, strings_)) return OUTPACE_ATTRIBUTE_STRINGS;
    const auto* stored = std::get_if<onnx::StoredTensor>(&value);
    if (stored == nullptr || !onnx::port_dtype(stored->type))
      onnx::refuse("attribute '{}' is of a type that a custom operator cannot take", name_);
    elements_ = onnx::is_narrow(stored->type) ? onnx::unpacked_codes(*stored) : stored->data;
    elements_ = elements_.reshaped(stored->shape);
    const Shape& shape = elements_.shape();
    tensor_ = {elements_.bytes(), static_cast<outpace_type>(stored->type), OUTPACE_HOST, shape.size(),
               shape.data()};
    return OUTPACE_ATTRIBUTE_TENSOR;
  }

  std::string name_;
  std::vector<float> floats_;
  std::vector<int64_t> ints_;
  std::vector<std::string> strings_;
  std::vector<const char*> string_pointers_;
  std::vector<size_t> string_sizes_;
  Tensor elements_;
  outpace_tensor tensor_ = {};
  outpace_attribute_kind kind_;  // last, since `store` fills in the others
};

struct Inferred {
  std::vector<TensorType> outputs;
  int64_t workspace_bytes = 0;

  void set_output(size_t index, outpace_type type, const int64_t* extents, size_t rank) {
    const auto element = static_cast<ElementType>(type);
    onnx::require(index < outputs.size() + kMostOmittedOutputs, "there is no output {}", index);
    onnx::require(onnx::port_dtype(element).has_value(), "output {} is given no valid type", index);
    onnx::require(rank == 0 || (rank <= kMostAxes && extents != nullptr), "output {} is given no valid shape",
                  index);
    const Shape shape(extents, extents + rank);
    onnx::require(std::ranges::all_of(shape, [](int64_t extent) { return extent >= 0; }),
                  "output {} is given the shape {}", index, to_string(shape));
    outputs.resize(std::max(outputs.size(), index + 1));
    outputs[index] = {element, shape};
  }
};

// One call of one of the operator's functions, and what it reports back.
class Invocation : public outpace_call {
 public:
  explicit Invocation(const outpace_call& call, Inferred* inferred = nullptr)
      : outpace_call(call), inferred_(inferred) {
    struct_size = sizeof(outpace_call);
    set_output = [](const outpace_call* call, size_t index, outpace_type type, const int64_t* shape,
                    size_t rank) {
      return of(call).guarded([&](Inferred& result) { result.set_output(index, type, shape, rank); });
    };
    set_workspace = [](const outpace_call* call, size_t bytes) {
      return of(call).guarded(
          [&](Inferred& result) { result.workspace_bytes = element_count({static_cast<int64_t>(bytes)}); });
    };
    fail = [](const outpace_call* call, outpace_status status, const char* message) {
      return of(call).record(status, message != nullptr ? message : "");
    };
  }

  // A failure that the function reported, or that a setter met, counts whatever the function returns.
  void run(outpace_operator_function function, void* user) {
    const outpace_status returned = function(user, this);
    if (returned != OUTPACE_OK)
      record(returned, fmt::format("it returned status {}", static_cast<int>(returned)));
    if (status_ != OUTPACE_OK) throw Error(kind_of(status_), message_);
  }

 private:
  static Invocation& of(const outpace_call* call) {
    return *static_cast<Invocation*>(const_cast<outpace_call*>(call));
  }

  outpace_status record(outpace_status status, const std::string& message) {
    if (status_ != OUTPACE_OK) return status_;
    message_ = message;
    return status_ = status != OUTPACE_OK ? status : OUTPACE_BAD_INPUT;
  }

  outpace_status guarded(const std::function<void(Inferred&)>& change) noexcept {
    if (inferred_ == nullptr)
      return record(OUTPACE_BAD_INPUT, "only `infer` may set an output or the workspace");
    try {
      change(*inferred_);
      return OUTPACE_OK;
    } catch (const std::exception& error) {
      return record(OUTPACE_BAD_INPUT, error.what());
    }
  }

  Inferred* inferred_;
  outpace_status status_ = OUTPACE_OK;
  std::string message_;
};

// An operator with one node's attributes and types. It does not change, so threads share it.
class BoundNode {
 public:
  BoundNode(Definition definition, std::string name, const onnx::CustomNode& node)
      : definition_(std::move(definition)),
        name_(std::move(name)),
        node_name_(node.name),
        opset_(node.opset),
        inputs_(node.inputs) {
    for (const auto& [key, value] : node.attributes)
      attribute_views_.push_back(attributes_.emplace_back(key, *value).view());
    inferred_ = infer(node);
  }

  const std::vector<TensorType>& outputs() const { return inferred_.outputs; }

  // The workspace is one more, which nothing reads.
  std::vector<ResultType> result_types() const {
    std::vector<ResultType> types = transformed(outputs(), stored_as);
    if (inferred_.workspace_bytes > 0) types.push_back({DType::u8, {inferred_.workspace_bytes}});
    return types;
  }

  std::string identity() const {
    return fingerprint_of(name_, opset_, attributes_, inputs_, inferred_).text();
  }

  void run_on_host(CustomCall::Pointers pointers) const { run(pointers, nullptr, -1); }
  void run_on_cuda(CustomCall::Pointers pointers, void* stream) const {
    run(pointers, stream, cuda::current_ordinal());
  }

  void run_through_host(CustomCall::Pointers on_device, void* stream) const {
    std::vector<Tensor> copies;
    std::vector<void*> on_host;
    const auto add = [&](const ResultType& type) {
      on_host.push_back(copies.emplace_back(type.dtype, type.shape).bytes());
    };
    for (const TensorType& input : inputs_) {
      if (is_present(input)) add(stored_as(input));
    }
    for (const ResultType& type : result_types()) add(type);
    const size_t inputs = on_device.inputs.size();
    for (size_t index = 0; index < inputs; ++index)
      cuda::copy_in_stream(on_host[index], on_device.inputs[index], copies[index].byte_size(), stream);
    cuda::finish_stream(stream);
    run_on_host({{on_host.data(), inputs}, std::span(on_host).subspan(inputs)});
    for (size_t index = 0; index < outputs().size(); ++index) {
      const Tensor& result = copies[inputs + index];
      cuda::copy_in_stream(on_device.results[index], result.bytes(), result.byte_size(), stream);
    }
    cuda::finish_stream(stream);
  }

 private:
  outpace_call call_with(const std::vector<outpace_tensor>& inputs, size_t output_count) const {
    return {.node_name = node_name_.c_str(),
            .opset = opset_,
            .attribute_count = attribute_views_.size(),
            .attributes = attribute_views_.data(),
            .input_count = inputs.size(),
            .inputs = inputs.data(),
            .output_count = output_count,
            .gpu = -1};
  }

  Inferred infer(const onnx::CustomNode& node) const {
    if (definition_->infer == nullptr) {
      onnx::require(!inputs_.empty() && is_present(inputs_[0]), "input 0 is missing");
      return {std::vector(node.output_count, inputs_[0])};
    }
    std::vector<outpace_tensor> inputs;
    for (const TensorType& input : inputs_) inputs.push_back(view_of(input, nullptr, OUTPACE_HOST));
    for (const auto& [index, tensor] : node.known_inputs) inputs[index].data = tensor.bytes();
    Inferred inferred{std::vector<TensorType>(node.output_count)};
    Invocation(call_with(inputs, node.output_count), &inferred).run(definition_->infer, definition_->user);
    return inferred;
  }

  void run(CustomCall::Pointers pointers, void* stream, int gpu) const {
    const outpace_memory memory = gpu >= 0 ? OUTPACE_CUDA : OUTPACE_HOST;
    std::vector<outpace_tensor> inputs, results;
    auto next = pointers.inputs.begin();
    for (const TensorType& input : inputs_)
      inputs.push_back(view_of(input, is_present(input) ? *next++ : nullptr, memory));
    for (const TensorType& output : outputs())
      results.push_back(
          view_of(output, is_present(output) ? pointers.results[results.size()] : nullptr, memory));
    outpace_call call = call_with(inputs, results.size());
    call.outputs = results.data();
    call.workspace = inferred_.workspace_bytes > 0 ? pointers.results.back() : nullptr;
    call.stream = stream;
    call.gpu = gpu;
    try {
      Invocation(call).run(gpu >= 0 ? definition_->run_on_cuda : definition_->run_on_host, definition_->user);
    } catch (const Error& error) {
      fail(error.kind(), "node '{}' ({}): {}", node_name_, name_, error.what());
    }
  }

  Definition definition_;
  std::string name_, node_name_;
  int64_t opset_;
  std::deque<AttributeCopy> attributes_;
  std::vector<outpace_attribute> attribute_views_;
  std::vector<TensorType> inputs_;
  Inferred inferred_;
};

}  // namespace

onnx::BoundOperator bind_to_node(const Definition& definition, const std::string& name,
                                 const onnx::CustomNode& node) {
  const auto bound = std::make_shared<const BoundNode>(definition, name, node);
  CustomCall call{.name = name, .result_types = bound->result_types(), .identity = bound->identity()};
  if (definition->run_on_host != nullptr) call.on_host = std::bind_front(&BoundNode::run_on_host, bound);
  call.through_host = definition->run_on_cuda == nullptr;
  call.on_cuda =
      std::bind_front(call.through_host ? &BoundNode::run_through_host : &BoundNode::run_on_cuda, bound);
  call.capturable = !call.through_host && (definition->flags & OUTPACE_OPERATOR_CAPTURABLE) != 0;
  return {std::move(call), bound->outputs()};
}

}  // namespace outpace::plugin
