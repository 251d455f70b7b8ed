#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace outpace {

// Checksummed values in files named by the digest of their key, the least recently used of which make room.
// Processes and threads may share a folder. A damaged entry is a miss, and an unusable folder only costs
// time.
class DiskCache {
 public:
  DiskCache() = default;  // holds nothing
  explicit DiskCache(std::string folder);

  // OUTPACE_CACHE_DIR, else "outpace" under XDG_CACHE_HOME or ~/.cache.
  static std::string default_folder();

  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  std::string folder_;
};

}  // namespace outpace
