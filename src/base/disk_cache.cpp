#include "base/disk_cache.h"

#include <sys/stat.h>

#include <fcntl.h>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "base/cache_size.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/staged_file.h"

namespace outpace {
namespace {

constexpr size_t kChecksumSize = 32;

// It covers the entry's name too, so that one under the wrong name is a miss.
std::string checksum(const std::string& name, std::string_view value) { return digest(name + digest(value)); }

// Nothing, unless the file is a whole entry of that name.
std::optional<std::string> value_in(const std::string& folder, const std::string& name) {
  std::ostringstream content;
  content << std::ifstream(folder + "/" + name, std::ios::binary).rdbuf();
  const std::string_view entry = content.view();
  if (entry.size() < kChecksumSize) return std::nullopt;
  const std::string_view value = entry.substr(kChecksumSize);
  return entry.starts_with(checksum(name, value)) ? std::optional<std::string>(value) : std::nullopt;
}

}  // namespace

DiskCache::DiskCache(std::string folder) : folder_(std::move(folder)) {
  cache_size_limit();  // a wrong one is reported before any work
}

std::string DiskCache::default_folder() {
  if (std::string folder = environment("OUTPACE_CACHE_DIR"); !folder.empty()) return folder;
  if (const std::string caches = environment("XDG_CACHE_HOME"); !caches.empty()) return caches + "/outpace";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/outpace";
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string name = digest(key);
  std::optional<std::string> value = value_in(folder_, name);
  // The time of modification stands for the last use, since few file systems keep that of access.
  if (value) utimensat(AT_FDCWD, (folder_ + "/" + name).c_str(), nullptr, 0);
  return value;
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  const auto is_entry = [&](const std::string& name) { return value_in(folder_, name).has_value(); };
  if (!make_room_in_cache(folder_, static_cast<int64_t>(kChecksumSize + value.size()), is_entry)) return;
  const std::string name = digest(key);
  try {
    StagedFile entry(folder_ + "/" + name);
    entry.append(checksum(name, value));
    entry.append(value);
    entry.publish_unsynced();
  } catch (const Error&) {
    // The value will be computed again next time.
  }
}

}  // namespace outpace
