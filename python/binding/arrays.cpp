#include "arrays.h"

namespace outpace::python {
namespace {

nb::dlpack::dtype dlpack_type(const ElementType& element) {
  return {static_cast<uint8_t>(element.code), element.bits, 1};
}

outpace_type type_of(nb::dlpack::dtype dtype) {
  for (const ElementType& element : kElementTypes) {
    if (element.fills_bytes() && dlpack_type(element) == dtype) return element.type;
  }
  return OUTPACE_UNDEFINED;
}

template <typename Framework>
nb::object exported(const TensorView& view, outpace_type type, nb::handle owner, int device, int ordinal) {
  const std::vector<size_t> shape(view.shape.begin(), view.shape.end());
  return nb::cast(nb::ndarray<Framework>(const_cast<void*>(view.data), shape.size(), shape.data(), owner,
                                         nullptr, dlpack_type(describe(type)), device, ordinal),
                  nb::rv_policy::reference);
}

outpace_type type_for_numpy(const ElementType& element) {
  if (element.is_in_numpy()) return element.type;
  return element.bits > 8 ? OUTPACE_UINT16 : OUTPACE_UINT8;
}

outpace_type type_for_dlpack(const ElementType& element) {
  return element.fills_bytes() ? element.type : OUTPACE_UINT8;
}

nb::object helper(const char* name) { return nb::module_::import_("outpace._arrays").attr(name); }

}  // namespace

bool is_numpy_array(nb::handle value) {
  static nb::handle array_type;  // guarded by the GIL, which a static's initializer must not let go of
  if (!array_type) array_type = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return value.type().is(array_type);
}

std::optional<Input> read_array(nb::handle value, outpace_type type) {
  Input input;
  if (!nb::try_cast(value, input.array, false)) return std::nullopt;
  const nb::ndarray<nb::ro>& array = input.array;
  TensorView& view = input.view;
  view.type = type != OUTPACE_UNDEFINED ? type : type_of(array.dtype());
  if (view.type == OUTPACE_UNDEFINED) return std::nullopt;
  view.data = array.data();
  view.shape.assign(array.shape_ptr(), array.shape_ptr() + array.ndim());
  if (array.stride_ptr() != nullptr)
    view.strides.assign(array.stride_ptr(), array.stride_ptr() + array.ndim());
  if (array.device_type() == nb::device::cuda::value ||
      array.device_type() == nb::device::cuda_managed::value) {
    view.memory = OUTPACE_CUDA;
    input.gpu = array.device_id();
  }
  return input;
}

Input require_array(nb::handle value, outpace_type type) {
  std::optional<Input> input = read_array(value, type);
  if (!input) throw Error(OUTPACE_BAD_INPUT, "an input's elements are of a type that Outpace does not take");
  return std::move(*input);
}

nb::object numpy_array(const TensorView& view, Buffer buffer) {
  const nb::object owner = nb::cast(Storage{nb::none(), std::move(buffer)});
  const ElementType& element = describe(view.type);
  const nb::object array =
      exported<nb::numpy>(view, type_for_numpy(element), owner, nb::device::cpu::value, 0);
  return element.is_in_numpy() ? array : helper("from_bits")(array, element.name);
}

nb::object device_array(const TensorView& view, Storage storage, int gpu) {
  const nb::object stream = storage.stream;
  const nb::object owner = nb::cast(std::move(storage));
  const ElementType& element = describe(view.type);
  const outpace_type type = type_for_dlpack(element);
  return helper("DeviceArray")(exported<nb::array_api>(view, type, owner, nb::device::cuda::value, gpu),
                               owner, tuple_of(view.shape), element.name, stream);
}

nb::object borrowed_array(const TensorView& view, int gpu) {
  const ElementType& element = describe(view.type);
  if (gpu >= 0)
    return exported<nb::array_api>(view, type_for_dlpack(element), {}, nb::device::cuda::value, gpu);
  return exported<nb::numpy>(view, type_for_numpy(element), {}, nb::device::cpu::value, 0);
}

}  // namespace outpace::python
