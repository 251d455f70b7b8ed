#pragma once

#include <optional>
#include <string>
#include <string_view>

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
  void sync();     // waits until the content is on disk
  void publish();  // does that too, and also waits until the new name is on disk
  // For content that has a checksum and can be made again, so that a power cut does no harm.
  void publish_unsynced();

 private:
  std::string path_, target_;  // as given, and with links followed
  std::string folder_;         // of the target
  std::string temporary_;      // empty for a stream, which is written directly
  bool is_named_ = false;
  std::optional<Descriptor> file_;
};

}  // namespace outpace
