#include "base/cache_size.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <mutex>
#include <vector>

#include "base/environment.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/shape.h"

namespace outpace {
namespace {

constexpr int64_t kDefaultCacheBytes = int64_t{1} << 30;
constexpr int64_t kDiskBlock = 4096;
// Listing a full folder is slow, so each listing frees this part of the limit for the entries to come.
constexpr int64_t kPartFreedAhead = 16;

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

void trim_folder(const std::string& folder, int64_t most_bytes,
                 const std::function<bool(const std::string&)>& is_entry) {
  std::vector<CacheFile> files = files_named_by_digests(folder);
  std::ranges::sort(files, {}, &CacheFile::last_use);
  int64_t total = 0;
  for (const CacheFile& file : files) total += file.bytes;
  for (const CacheFile& file : files) {
    if (total <= most_bytes) break;
    if (is_entry(file.name)) unlink((folder + "/" + file.name).c_str());
    total -= file.bytes;
  }
}

}  // namespace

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

bool make_room_in_cache(const std::string& folder, int64_t bytes,
                        const std::function<bool(const std::string& name)>& is_entry) {
  static std::mutex lock;
  static std::map<std::pair<std::string, int64_t>, int64_t> room_by_folder_and_limit;
  const int64_t limit = cache_size_limit(), needed = round_up(bytes, kDiskBlock);
  if (needed > limit) return false;
  const std::lock_guard held(lock);
  int64_t& room = room_by_folder_and_limit[{folder, limit}];
  if (room < needed) {
    room = std::max(needed, limit / kPartFreedAhead);
    trim_folder(folder, limit - room, is_entry);
  }
  room -= needed;
  return true;
}

}  // namespace outpace
