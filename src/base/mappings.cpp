#include "base/mappings.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <map>
#include <mutex>

namespace outpace {
namespace {

struct Mappings {
  std::mutex lock;
  std::map<uintptr_t, uintptr_t> end_by_start;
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
    all->end_by_start.erase(start);
    munmap(mapped, size);
  });
  const std::lock_guard lock(all->lock);
  all->end_by_start[start] = start + size;
  return owner;
}

void release_pages(std::string_view bytes) {
  static const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const auto start = reinterpret_cast<uintptr_t>(bytes.data());
  const size_t skipped = (page - start % page) % page;
  if (bytes.size() < skipped + page) return;
  const std::shared_ptr<Mappings> all = mappings();
  const std::lock_guard lock(all->lock);
  auto mapping = all->end_by_start.upper_bound(start);
  if (mapping == all->end_by_start.begin() || (--mapping)->second < start + bytes.size()) return;
  madvise(const_cast<char*>(bytes.data()) + skipped, (bytes.size() - skipped) / page * page, MADV_DONTNEED);
}

}  // namespace outpace
