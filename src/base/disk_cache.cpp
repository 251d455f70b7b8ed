#include "base/disk_cache.h"

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"

namespace outpace {
namespace {

constexpr size_t kChecksumSize = 32;

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

// It covers the key too, so that an entry under the wrong name is a miss.
std::string checksum(std::string_view key, std::string_view value) {
  return digest(digest(key) + digest(value));
}

}  // namespace

DiskCache::DiskCache(std::string folder) : folder_(std::move(folder)) {}

std::string DiskCache::default_folder() {
  if (std::string folder = environment("OUTPACE_CACHE_DIR"); !folder.empty()) return folder;
  if (const std::string caches = environment("XDG_CACHE_HOME"); !caches.empty()) return caches + "/outpace";
  const std::string home = environment("HOME");
  return home.empty() ? "" : home + "/.cache/outpace";
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  try {
    const Bytes entry = map_file(folder_ + "/" + digest(key));
    if (entry.view.size() < kChecksumSize) return std::nullopt;
    const std::string_view value = entry.view.substr(kChecksumSize);
    if (!entry.view.starts_with(checksum(key, value))) return std::nullopt;
    return std::string(value);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) return;
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  try {
    write_file(folder_ + "/" + digest(key), {checksum(key, value), value});
  } catch (const Error&) {
    // The value will be computed again next time.
  }
}

}  // namespace outpace
