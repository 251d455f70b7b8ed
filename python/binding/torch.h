#pragma once

#include <utility>
#include <vector>

#include "types.h"

namespace outpace::python {

// PyTorch's tensors through their Python methods, which is several times as quick as `__dlpack__`, works with
// every release, and gives outputs that its allocator knows as its own.
class Torch {
 public:
  // Null unless `value` is a tensor. It never imports PyTorch.
  static const Torch* if_tensor(nb::handle value);

  Input read(nb::handle tensor) const;
  void* current_stream(int gpu) const;
  // On the device of the tensor `like`.
  nb::object allocate(const TensorView& view, nb::handle like) const;
  void* address_of(nb::handle tensor) const;

 private:
  explicit Torch(nb::handle module);

  outpace_type type_of(nb::handle dtype) const;
  nb::handle dtype_of(outpace_type type) const;

  nb::object tensor_type_, empty_, current_stream_;
  std::vector<std::pair<outpace_type, nb::object>> dtypes_;
};

}  // namespace outpace::python
