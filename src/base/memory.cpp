#include "base/memory.h"

#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "base/error.h"

namespace outpace {
namespace {

// Asking the system costs more than a smaller allocation does.
constexpr int64_t kLeastCheckedBytes = 64 << 20;

// The least number in the file `name` of the group at `path` and of those above it.
int64_t least_of_groups(const std::filesystem::path& mount, std::filesystem::path path, const char* name) {
  int64_t least = INT64_MAX;
  for (;; path = path.parent_path()) {
    int64_t limit = 0;
    if (std::ifstream(mount / path / name) >> limit) least = std::min(least, limit);
    if (path.empty()) return least;
  }
}

// Each line is "number:controllers:/path", with no controllers in version 2.
int64_t control_group_memory() {
  int64_t least = INT64_MAX;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t colon = line.find(":/");
    if (colon == std::string::npos) continue;
    const std::string head = line.substr(0, colon);
    const auto path = std::filesystem::path(line.substr(colon + 1)).relative_path();
    if (head == "0:") least = std::min(least, least_of_groups("/sys/fs/cgroup", path, "memory.max"));
    if (head.ends_with(":memory"))
      least = std::min(least, least_of_groups("/sys/fs/cgroup/memory", path, "memory.limit_in_bytes"));
  }
  return least;
}

int64_t installed_memory() {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return INT64_MAX;
  const auto memory = static_cast<int64_t>(machine.totalram * machine.mem_unit);
  return std::min(memory, control_group_memory()) +
         static_cast<int64_t>(machine.totalswap * machine.mem_unit);
}

// Mapped files do not count, since their pages can be dropped.
int64_t held_memory() {
  int64_t mapped = 0, resident = 0, of_files = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> of_files;
  return (resident - of_files) * sysconf(_SC_PAGESIZE);
}

}  // namespace

std::string byte_count(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  auto amount = static_cast<double>(bytes);
  for (const char* unit : {"KiB", "MiB"}) {
    amount /= 1024;
    if (amount < 1024) return fmt::format("{:.1f} {}", amount, unit);
  }
  amount /= 1024;
  return amount < 1024 ? fmt::format("{:.2f} GiB", amount) : fmt::format("{:.2f} TiB", amount / 1024);
}

int64_t host_memory_capacity() {
  static const int64_t installed = installed_memory();
  auto capacity = static_cast<rlim_t>(installed);
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit limit{};
    if (getrlimit(resource, &limit) == 0) capacity = std::min(capacity, limit.rlim_cur);
  }
  return static_cast<int64_t>(capacity);
}

bool fits_host_memory(int64_t bytes) {
  return bytes < kLeastCheckedBytes || bytes <= host_memory_capacity() - held_memory();
}

void fail_for_host_memory(int64_t bytes, std::string_view purpose) {
  fail(ErrorKind::device,
       "out of host memory: {} takes {}, and this process may have {} in all. Use smaller shapes, or a "
       "machine with more memory.",
       purpose, byte_count(bytes), byte_count(host_memory_capacity()));
}

}  // namespace outpace
