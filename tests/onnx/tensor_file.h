#pragma once

#include <protozero/pbf_writer.hpp>

#include "base/files.h"
#include "onnx/format/source.h"
#include "onnx/format/wire/schema.h"

namespace outpace::onnx {

// Writes one TensorProto, as in a test folder's input_0.pb.
inline void write_tensor(const std::string& path, const std::string& name, const Tensor& tensor) {
  std::string encoded;
  protozero::pbf_writer message(encoded);
  for (const int64_t extent : tensor.shape()) message.add_int64(wire::tensor::dims, extent);
  message.add_int32(wire::tensor::data_type, static_cast<int>(element_type_of(tensor.dtype())));
  message.add_string(wire::tensor::name, name);
  message.add_bytes(wire::tensor::raw_data, tensor.data<char>(), tensor.byte_size());
  write_file(path, {encoded});
}

}  // namespace outpace::onnx
