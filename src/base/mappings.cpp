#include "base/mappings.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdint>
#include <map>
#include <mutex>

#include "base/error.h"

namespace outpace {
namespace {

struct Mappings {
  std::mutex lock;
  std::map<uintptr_t, std::shared_ptr<const MappedFile>> by_start;

  std::shared_ptr<const MappedFile> file_of(std::string_view bytes) {
    const auto start = reinterpret_cast<uintptr_t>(bytes.data());
    const std::lock_guard held(lock);
    auto mapping = by_start.upper_bound(start);
    if (mapping == by_start.begin()) return nullptr;
    const auto& [first, file] = *--mapping;
    return start + bytes.size() <= first + file->status.st_size ? file : nullptr;
  }
};

// Each mapping shares it, since one may outlive the static variables.
std::shared_ptr<Mappings> mappings() {
  static const auto all = std::make_shared<Mappings>();
  return all;
}

bool was_written_to(const MappedFile& file) {
  const struct stat& then = file.status;
  struct stat now = {};
  if (stat(file.path.c_str(), &now) != 0 || now.st_dev != then.st_dev || now.st_ino != then.st_ino)
    return false;
  return now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != then.st_mtim.tv_nsec;
}

}  // namespace

std::shared_ptr<void> own_file_mapping(void* address, MappedFile file) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  const std::shared_ptr<Mappings> all = mappings();
  std::shared_ptr<void> owner(address, [all, start, size = file.status.st_size](void* mapped) {
    const std::lock_guard lock(all->lock);
    all->by_start.erase(start);
    munmap(mapped, size);
  });
  const std::lock_guard lock(all->lock);
  all->by_start[start] = std::make_shared<const MappedFile>(std::move(file));
  return owner;
}

void release_pages(std::string_view bytes) {
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t skipped = (page - reinterpret_cast<uintptr_t>(bytes.data()) % page) % page;
  if (bytes.size() < skipped + page || !mappings()->file_of(bytes)) return;
  madvise(const_cast<char*>(bytes.data()) + skipped, (bytes.size() - skipped) / page * page, MADV_DONTNEED);
}

void release_all_pages() {
  const std::shared_ptr<Mappings> all = mappings();
  const std::lock_guard lock(all->lock);
  for (const auto& [start, file] : all->by_start)
    madvise(std::bit_cast<void*>(start), file->status.st_size, MADV_DONTNEED);
}

bool is_in_mapping(std::string_view bytes) { return mappings()->file_of(bytes) != nullptr; }

void FileWatch::add(std::string_view bytes) {
  if (auto file = mappings()->file_of(bytes)) files_.insert(std::move(file));
}

void FileWatch::require_unchanged() const {
  for (const auto& file : files_) {
    if (!was_written_to(*file)) continue;
    fail(ErrorKind::bad_input,
         "'{}' was overwritten, and this engine reads its weights from there. Load the model again. To keep "
         "an engine working, delete its file before writing a new one, or rename the new one onto it.",
         file->path);
  }
}

}  // namespace outpace
