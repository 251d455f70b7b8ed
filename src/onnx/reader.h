#pragma once

#include <string>

#include "base/files.h"
#include "onnx/source.h"

// Tensors are views of the given bytes wherever those are aligned, and keep them alive.
namespace outpace::onnx {

Source read_model(const std::string& path);

// External data is looked for under `folder`, and refused if that is empty.
Source read_model(const Bytes& bytes, const std::string& folder);

// The inverse of pack_model.
Source unpack_model(const Bytes& bytes);

struct NamedTensor {
  std::string name;  // may be empty
  Tensor tensor;
  ElementType narrow_type = ElementType::undefined;  // whose codes `tensor` holds, if that is known
};

// Reads a file that holds one TensorProto, such as input_0.pb.
NamedTensor read_tensor(const std::string& path);

}  // namespace outpace::onnx
