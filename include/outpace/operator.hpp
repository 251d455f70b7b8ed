// Custom operators as C++17 functions that may capture and throw. It needs no linking either.
#pragma once

#include <outpace/operator.h>

#include <outpace/outpace.hpp>

namespace outpace {
inline namespace v1 {

// A view of an outpace_call. A method throws outpace::Error if the node does not have what it asks for.
class Call {
 public:
  explicit Call(const outpace_call& call) : call_(call) {}

  bool has_input(size_t index) const { return outpace_call_input(&call_, index) != nullptr; }
  TensorView input(size_t index) const {
    if (!has_input(index)) reject("input " + std::to_string(index) + " is missing");
    return TensorView::of(call_.inputs[index]);
  }
  template <typename Element>
  const Element* input_data(size_t index) const {
    return static_cast<const Element*>(input(index).data);
  }
  template <typename Element>
  Element* output_data(size_t index) const {
    if (call_.outputs == nullptr || index >= call_.output_count)
      reject("there is no output " + std::to_string(index));
    return static_cast<Element*>(call_.outputs[index].data);
  }

  int64_t integer(const char* name, int64_t fallback) const {
    const outpace_attribute* found = find(name, OUTPACE_ATTRIBUTE_INT);
    return found != nullptr ? found->ints[0] : fallback;
  }
  float real(const char* name, float fallback) const {
    const outpace_attribute* found = find(name, OUTPACE_ATTRIBUTE_FLOAT);
    return found != nullptr ? found->floats[0] : fallback;
  }
  std::string_view text(const char* name, std::string_view fallback) const {
    const outpace_attribute* found = find(name, OUTPACE_ATTRIBUTE_STRING);
    return found != nullptr ? std::string_view(found->strings[0], found->string_sizes[0]) : fallback;
  }
  const outpace_attribute* find(const char* name, outpace_attribute_kind kind) const {  // null if absent
    const outpace_attribute* found = outpace_call_attribute(&call_, name);
    if (found != nullptr && found->kind != kind)
      reject("attribute '" + std::string(name) + "' has the wrong type");
    return found;
  }

  // A mistake in these two fails the build by itself.
  void set_output(size_t index, outpace_type type, const std::vector<int64_t>& shape) const {
    call_.set_output(&call_, index, type, shape.data(), shape.size());
  }
  void set_workspace(size_t bytes) const { call_.set_workspace(&call_, bytes); }

  void* workspace() const { return call_.workspace; }
  void* stream() const { return call_.stream; }
  const outpace_call& get() const { return call_; }

 private:
  [[noreturn]] static void reject(const std::string& message) { throw Error(OUTPACE_INVALID_MODEL, message); }

  const outpace_call& call_;
};

// The fields are those of outpace_operator.
struct Operator {
  using Function = std::function<void(const Call&)>;

  std::string domain, name;
  Function infer = nullptr, run_on_host = nullptr, run_on_cuda = nullptr;
  bool capturable = false;
  uint64_t shape_inputs = 0;

  // It owns a copy of this, so add it exactly once: to Options::custom_operator, or in a plug-in.
  outpace_operator definition() const {
    auto* copy = new Operator(*this);
    outpace_operator result = {};
    result.struct_size = sizeof(result);
    result.domain = copy->domain.c_str();
    result.name = copy->name.c_str();
    if (infer) result.infer = invoke<&Operator::infer>;
    if (run_on_host) result.run_on_host = invoke<&Operator::run_on_host>;
    if (run_on_cuda) result.run_on_cuda = invoke<&Operator::run_on_cuda>;
    result.flags = capturable ? OUTPACE_OPERATOR_CAPTURABLE : 0;
    result.shape_inputs = shape_inputs;
    result.user = copy;
    result.release = [](void* user) { delete static_cast<Operator*>(user); };
    return result;
  }

 private:
  template <Function Operator::*function>
  static outpace_status invoke(void* user, const outpace_call* call) {
    try {
      (static_cast<const Operator*>(user)->*function)(Call(*call));
      return OUTPACE_OK;
    } catch (const Error& error) {
      return call->fail(call, error.status(), error.what());
    } catch (const std::exception& error) {
      return call->fail(call, OUTPACE_BAD_INPUT, error.what());
    }
  }
};

}  // namespace v1
}  // namespace outpace
