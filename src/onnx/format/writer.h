#pragma once

#include <string>
#include <vector>

#include "base/files.h"
#include "onnx/format/source.h"

namespace outpace::onnx {

// One ModelProto with its weights inside. Fails if that would pass protobuf's limit of 2 GB.
std::string serialize_model(const Source& source);

// Writes an ONNX file. Weights too large for one go to `path` + ".data".
void write_model(const Source& source, const std::string& path);

// The model as consecutive pieces of any total size, for unpack_model. The weights are not copied, and
// lie at multiples of 64 bytes from the start of the first piece.
std::vector<Bytes> pack_model(const Source& source);

}  // namespace outpace::onnx
