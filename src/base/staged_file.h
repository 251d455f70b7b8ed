#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.h"

namespace outpace {

// New content for a path, written in full before it takes the old file's place. It has no name until then,
// where the file system allows that, so that a killed process leaves nothing behind.
class StagedFile {
 public:
  explicit StagedFile(std::string path);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  void append(std::string_view bytes);
  void publish();

 private:
  std::string path_, target_;  // as given, and with links followed
  std::string temporary_;      // empty for a stream, which is written directly
  bool is_named_ = false;
  std::optional<Descriptor> file_;
};

}  // namespace outpace
