#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/files.h"
#include "onnx/format/source.h"
#include "onnx/format/wire/data_folder.h"

namespace outpace::onnx::wire {

// Decodes the TensorProto messages of one file, and finds their external data.
class TensorReader {
 public:
  // `owner` keeps the messages alive. External data is in files under `folder`, or all in `packed_data`.
  TensorReader(std::shared_ptr<const void> owner, DataFolder folder, std::optional<Bytes> packed_data = {});

  StoredTensor read(std::string_view message);
  StoredTensor read_sparse(std::string_view message);  // as a dense tensor

 private:
  using Entries = std::map<std::string, std::string>;

  StoredTensor identified(StoredTensor tensor) const;
  const Bytes& external_file(const std::string& tensor, const std::string& location);
  Bytes external_data(const std::string& tensor, Entries entries, int64_t byte_size);

  std::shared_ptr<const void> owner_;
  DataFolder folder_;
  std::optional<Bytes> packed_data_;
  std::map<std::string, Bytes> files_;
  uint64_t serial_;  // tells this reader from all others of the process
};

std::pair<std::string, std::string> read_entry(std::string_view message);  // a StringStringEntryProto

}  // namespace outpace::onnx::wire
