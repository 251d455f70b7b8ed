#include "operators.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <outpace/operator.hpp>

#include "arrays.h"

namespace outpace::python {
namespace {

nb::object described(const outpace_tensor& tensor, int gpu) {
  if (tensor.type == OUTPACE_UNDEFINED) return nb::none();
  const TensorView view = TensorView::of(tensor);
  const bool has_memory = view.data != nullptr && view.size() > 0;
  return nb::make_tuple(describe(view.type).name, tuple_of(view.shape),
                        reinterpret_cast<uintptr_t>(view.data),
                        has_memory ? borrowed_array(view, gpu) : nb::none());
}

nb::list described(const outpace_tensor* tensors, size_t count, int gpu) {
  nb::list list;
  for (size_t index = 0; index < count; ++index)
    list.append(tensors != nullptr ? described(tensors[index], gpu) : nb::none());
  return list;
}

nb::object item_of(const outpace_attribute& attribute, size_t index) {
  if (attribute.floats != nullptr) return nb::float_(attribute.floats[index]);
  if (attribute.ints != nullptr) return nb::int_(attribute.ints[index]);
  if (attribute.tensor != nullptr) return described(*attribute.tensor, -1);
  const auto size = static_cast<Py_ssize_t>(attribute.string_sizes[index]);
  return nb::steal(PyUnicode_DecodeUTF8(attribute.strings[index], size, "surrogateescape"));
}

nb::dict attributes_of(const outpace_call& call) {
  nb::dict attributes;
  for (size_t position = 0; position < call.attribute_count; ++position) {
    const outpace_attribute& attribute = call.attributes[position];
    nb::list items;
    for (size_t index = 0; index < attribute.count; ++index) items.append(item_of(attribute, index));
    attributes[attribute.name] = attribute.kind >= OUTPACE_ATTRIBUTE_FLOATS ? nb::object(items) : items[0];
  }
  return attributes;
}

// Python's exceptions hold objects, so none may leave the GIL. `_operators.py` has already kept the original.
void invoke(nb::handle function, const Call& wrapped) {
  const nb::gil_scoped_acquire acquired;
  const outpace_call& call = wrapped.get();
  try {
    const nb::object outputs =
        function(described(call.inputs, call.input_count, call.gpu),
                 described(call.outputs, call.output_count, call.gpu), attributes_of(call),
                 reinterpret_cast<uintptr_t>(call.stream), call.gpu);
    if (outputs.is_none()) return;
    size_t index = 0;
    for (const auto& output :
         nb::cast<std::vector<std::optional<std::pair<int, std::vector<int64_t>>>>>(outputs)) {
      if (output) wrapped.set_output(index, static_cast<outpace_type>(output->first), output->second);
      ++index;
    }
  } catch (const nb::python_error& error) {
    const nb::object status =
        nb::getattr(error.value(), "status", nb::int_(static_cast<int>(OUTPACE_BAD_INPUT)));
    throw Error(static_cast<outpace_status>(nb::cast<int>(status)), nb::str(error.value()).c_str());
  }
}

// The library copies and drops functions without the GIL.
Operator::Function wrap(nb::handle function) {
  if (function.is_none()) return nullptr;
  const std::shared_ptr<PyObject> owner(function.inc_ref().ptr(), [](PyObject* object) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire acquired;
    nb::handle(object).dec_ref();
  });
  return [owner](const Call& call) { invoke(owner.get(), call); };
}

}  // namespace

void add_operator(Options& options, const std::string& domain, const std::string& name, uint64_t shape_inputs,
                  nb::handle infer, nb::handle run_on_host, nb::handle run_on_cuda) {
  const Operator added{domain, name, wrap(infer), wrap(run_on_host), wrap(run_on_cuda), false, shape_inputs};
  options.custom_operator(added.definition());
}

}  // namespace outpace::python
