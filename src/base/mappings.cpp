#include "base/mappings.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstdint>
#include <map>
#include <mutex>

namespace outpace {
namespace {

struct Mappings {
  std::mutex lock;
  std::map<uintptr_t, size_t> size_by_start;
};

// Each mapping shares it, since one may outlive the static variables.
std::shared_ptr<Mappings> mappings() {
  static const auto all = std::make_shared<Mappings>();
  return all;
}

}  // namespace

std::shared_ptr<void> own_file_mapping(void* address, size_t size) {
  const auto start = reinterpret_cast<uintptr_t>(address);
  const std::shared_ptr<Mappings> all = mappings();
  std::shared_ptr<void> owner(address, [all, start, size](void* mapped) {
    const std::lock_guard lock(all->lock);
    all->size_by_start.erase(start);
    munmap(mapped, size);
  });
  const std::lock_guard lock(all->lock);
  all->size_by_start[start] = size;
  return owner;
}

void release_pages(std::string_view bytes) {
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t skipped = (page - reinterpret_cast<uintptr_t>(bytes.data()) % page) % page;
  if (bytes.size() < skipped + page || !is_in_mapping(bytes)) return;
  madvise(const_cast<char*>(bytes.data()) + skipped, (bytes.size() - skipped) / page * page, MADV_DONTNEED);
}

void release_all_pages() {
  const std::shared_ptr<Mappings> all = mappings();
  const std::lock_guard lock(all->lock);
  for (const auto& [start, size] : all->size_by_start)
    madvise(std::bit_cast<void*>(start), size, MADV_DONTNEED);
}

bool is_in_mapping(std::string_view bytes) {
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  const std::shared_ptr<Mappings> all = mappings();
  const std::lock_guard lock(all->lock);
  auto mapping = all->size_by_start.upper_bound(start);
  if (mapping == all->size_by_start.begin()) return false;
  const auto [first, size] = *--mapping;
  return start + bytes.size() <= first + size;
}

}  // namespace outpace
