#pragma once

#include <optional>

#include "types.h"

// NumPy's arrays and DLPack's tensors.
namespace outpace::python {

// An output's memory, which the arrays that view it keep alive.
struct Storage {
  nb::object stream;  // in which the memory is released, so it must last longer
  Buffer buffer;
};

bool is_numpy_array(nb::handle value);

// Nothing if it has no type or strides that DLPack and the library share. `type`, unless it is undefined,
// says what the elements' bits stand for.
std::optional<Input> read_array(nb::handle value, outpace_type type = OUTPACE_UNDEFINED);
Input require_array(nb::handle value, outpace_type type);

nb::object numpy_array(const TensorView& view, Buffer buffer);
nb::object device_array(const TensorView& view, Storage storage, int gpu);
// A view that keeps nothing alive: for DLPack on a GPU, and else NumPy's, of bits if NumPy lacks the type.
nb::object borrowed_array(const TensorView& view, int gpu);

}  // namespace outpace::python
