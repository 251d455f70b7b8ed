#include "torch.h"

#include <array>

namespace outpace::python {
namespace {

// Looking an attribute up by an interned name costs a fraction of what it does by text.
struct Names {
  static nb::handle interned(const char* text) { return PyUnicode_InternFromString(text); }

  nb::handle contiguous = interned("contiguous"), data_ptr = interned("data_ptr"),
             device = interned("device"), dtype = interned("dtype"), get_device = interned("get_device"),
             is_cpu = interned("is_cpu"), is_cuda = interned("is_cuda"), is_neg = interned("is_neg"),
             shape = interned("shape");
  nb::handle of_empty = nb::make_tuple(dtype, device).release();
};

const Names& names() {
  static const Names all;
  return all;
}

bool is_true(nb::handle value) { return value.ptr() == Py_True; }

[[noreturn]] void refuse(const char* complaint, nb::handle what) {
  throw Error(OUTPACE_BAD_INPUT, std::string(complaint) + nb::str(what).c_str());
}

}  // namespace

Torch::Torch(nb::handle module)
    : tensor_type_(module.attr("Tensor")),
      empty_(module.attr("empty")),
      current_stream_(nb::module_::import_("outpace._arrays").attr("torch_stream_getter")(module)) {
  for (const ElementType& element : kElementTypes) {
    if (element.fills_bytes() && nb::hasattr(module, element.name)) {
      dtypes_.emplace_back(element.type, module.attr(element.name));
    }
  }
}

const Torch* Torch::if_tensor(nb::handle value) {
  static const Torch* torch =
      nullptr;  // guarded by the GIL; it lasts as long as the module that it refers to
  if (torch == nullptr) {
    const nb::handle module = PyDict_GetItemString(PyImport_GetModuleDict(), "torch");
    if (!module || !nb::hasattr(module, "Tensor") || !nb::isinstance(value, module.attr("Tensor")))
      return nullptr;
    torch = new Torch(module);
  }
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(torch->tensor_type_.ptr()))
             ? torch
             : nullptr;
}

outpace_type Torch::type_of(nb::handle dtype) const {
  for (const auto& [type, known] : dtypes_) {
    if (known.is(dtype)) return type;
  }
  refuse("Outpace takes no tensor of ", dtype);
}

nb::handle Torch::dtype_of(outpace_type type) const {
  for (const auto& [known, dtype] : dtypes_) {
    if (known == type) return dtype;
  }
  return dtype_of(OUTPACE_UINT8);  // PyTorch lacks only types of a byte or less
}

Input Torch::read(nb::handle tensor) const {
  Input input;
  if (is_true(tensor.attr(names().is_cuda))) {
    input.view.memory = OUTPACE_CUDA;
    input.gpu = nb::cast<int>(tensor.attr(names().get_device)());
  } else if (!is_true(tensor.attr(names().is_cpu))) {
    refuse("Outpace takes no tensor on the device ", tensor.attr(names().device));
  }
  input.view.type = type_of(tensor.attr(names().dtype));
  input.tensor = tensor.attr(names().contiguous)();
  if (is_true(input.tensor.attr(names().is_neg)())) input.tensor = input.tensor.attr("resolve_neg")();
  input.view.data = address_of(input.tensor);
  const auto shape = nb::borrow<nb::tuple>(tensor.attr(names().shape));
  input.view.shape.reserve(shape.size());
  for (const nb::handle extent : shape) input.view.shape.push_back(nb::cast<int64_t>(extent));
  return input;
}

void* Torch::address_of(nb::handle tensor) const {
  return reinterpret_cast<void*>(nb::cast<uintptr_t>(tensor.attr(names().data_ptr)()));
}

void* Torch::current_stream(int gpu) const {
  return reinterpret_cast<void*>(nb::cast<uintptr_t>(current_stream_(gpu)));
}

nb::object Torch::allocate(const TensorView& view, nb::handle like) const {
  const nb::object shape = tuple_of(view.shape), device = like.attr(names().device);
  const std::array<PyObject*, 3> arguments = {shape.ptr(), dtype_of(view.type).ptr(), device.ptr()};
  PyObject* tensor = PyObject_Vectorcall(empty_.ptr(), arguments.data(), 1, names().of_empty.ptr());
  if (tensor == nullptr) throw nb::python_error();
  return nb::steal(tensor);
}

}  // namespace outpace::python
