#pragma once

#include <string>

#include "base/files.h"
#include "onnx/format/source.h"

// Tensors are views of the given bytes wherever those are aligned, and keep them alive.
namespace outpace::onnx {

Source read_model(const std::string& path);

// The same for a file that has been read already, which a pipe can be only once.
Source read_model_at(const std::string& path, const Bytes& bytes);

// External data is looked for under `folder`, and refused if that is empty.
Source read_model(const Bytes& bytes, const std::string& folder);

// The inverse of pack_model.
Source unpack_model(const Bytes& bytes);

struct NamedTensor {
  std::string name;  // may be empty
  Tensor tensor;
  ElementType narrow_type = ElementType::undefined;  // whose codes `tensor` holds, if that is known
};

// Reads one TensorProto, such as the content of input_0.pb. External data is looked for beside `path`.
NamedTensor read_tensor(const Bytes& bytes, const std::string& path);

}  // namespace outpace::onnx
