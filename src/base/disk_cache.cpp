#include "base/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <sstream>

#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/shape.h"
#include "base/staged_file.h"

namespace outpace {
namespace {

constexpr size_t kChecksumSize = 32;
constexpr int64_t kDefaultCacheBytes = int64_t{1} << 30;
constexpr int64_t kDiskBlock = 4096;
// Listing a full folder is slow, so each listing frees this part of the limit for the entries to come.
constexpr int64_t kPartFreedAhead = 16;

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

struct CacheFile {
  std::pair<int64_t, int64_t> last_use;  // seconds and nanoseconds
  std::string name;
  int64_t bytes;
};

std::vector<CacheFile> files_named_by_digests(const std::string& folder) {
  const size_t name_length = digest("").size();
  std::vector<CacheFile> files;
  std::error_code gone;
  for (std::filesystem::directory_iterator file(folder, gone), end; file != end; file.increment(gone)) {
    std::string name = file->path().filename();
    if (name.size() != name_length || name.find_first_not_of("0123456789abcdef") != name.npos) continue;
    struct stat status = {};
    if (lstat(file->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode)) continue;
    files.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                     std::move(name),
                     round_up(status.st_size, kDiskBlock)});
  }
  return files;
}

// Deletes the least recently used entries, and never a file that is not one. Other processes may use and trim
// the folder meanwhile.
void trim_folder(const std::string& folder, int64_t most_bytes) {
  std::vector<CacheFile> files = files_named_by_digests(folder);
  std::ranges::sort(files, {}, &CacheFile::last_use);
  int64_t total = 0;
  for (const CacheFile& file : files) total += file.bytes;
  for (const CacheFile& file : files) {
    if (total <= most_bytes) break;
    if (value_in(folder, file.name)) unlink((folder + "/" + file.name).c_str());
    total -= file.bytes;
  }
}

// OUTPACE_CACHE_SIZE, or else 1 GiB. Fails if that variable is not a size.
int64_t cache_size_limit() {
  const std::string text = environment("OUTPACE_CACHE_SIZE");
  if (text.empty()) return kDefaultCacheBytes;
  int64_t count = -1;
  const std::string_view unit = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  const std::map<std::string_view, int> shifts = {{"", 0}, {"K", 10}, {"M", 20}, {"G", 30}};
  if (count < 0 || !shifts.contains(unit) || count > (INT64_MAX >> shifts.at(unit))) {
    fail(ErrorKind::bad_input,
         "OUTPACE_CACHE_SIZE is '{}'. Set it to a number of bytes, or to one such as 500M or 4G.", text);
  }
  return count << shifts.at(unit);
}

// Says whether an entry of `bytes` may be stored.
bool make_room_in_cache(const std::string& folder, int64_t bytes) {
  static std::mutex lock;
  static std::map<std::pair<std::string, int64_t>, int64_t> room_by_folder_and_limit;
  const int64_t limit = cache_size_limit(), needed = round_up(bytes, kDiskBlock);
  if (needed > limit) return false;
  const std::lock_guard held(lock);
  int64_t& room = room_by_folder_and_limit[{folder, limit}];
  if (room < needed) {
    room = std::max(needed, limit / kPartFreedAhead);
    trim_folder(folder, limit - room);
  }
  room -= needed;
  return true;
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
  if (!make_room_in_cache(folder_, static_cast<int64_t>(kChecksumSize + value.size()))) return;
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
