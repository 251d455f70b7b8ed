#include "plugin/library_pages.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace outpace::plugin {
namespace {

// A line of /proc/self/maps.
struct MappedRange {
  uintptr_t start = 0, end = 0;
  std::string rights, device, inode;

  int protection() const {
    return (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) |
           (rights[2] == 'x' ? PROT_EXEC : 0);
  }
};

std::vector<MappedRange> ranges_of_file_at(uintptr_t address) {
  std::vector<MappedRange> ranges;
  MappedRange wanted;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    MappedRange& range = ranges.emplace_back();
    char dash = 0;
    std::string offset;
    std::istringstream(line) >> std::hex >> range.start >> dash >> range.end >> range.rights >> offset >>
        range.device >> range.inode;
    if (address >= range.start && address < range.end && range.inode != "0") wanted = range;
  }
  // The loader's mappings are private.
  std::erase_if(ranges, [&](const MappedRange& range) {
    return range.inode != wanted.inode || range.device != wanted.device || !range.rights.starts_with('r') ||
           !range.rights.ends_with('p');
  });
  return ranges;
}

// Where the system forbids executable memory that is no file's, the range stays as it is.
void replace_by_copy(const MappedRange& range) {
  void* pages = std::bit_cast<void*>(range.start);
  const size_t size = range.end - range.start;
  void* copy = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (copy == MAP_FAILED) return;
  // By the kernel, since AddressSanitizer would object to reading between the library's variables.
  const Descriptor memory("/proc/self/mem", O_RDONLY);
  const bool is_ready = pread(memory.number(), copy, size, static_cast<off_t>(range.start)) == size &&
                        mprotect(copy, size, range.protection()) == 0;
  if (!is_ready || mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, pages) == MAP_FAILED)
    munmap(copy, size);
}

}  // namespace

void detach_from_file(void* library) {
  link_map* loaded = nullptr;
  if (dlinfo(library, RTLD_DI_LINKMAP, &loaded) != 0) return;
  const std::vector<MappedRange> ranges = ranges_of_file_at(reinterpret_cast<uintptr_t>(loaded->l_ld));
  // The loader knows a library by its inode. A mapping that is never used keeps that number from going to
  // another file once this one is deleted.
  if (mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, Descriptor(loaded->l_name, O_RDONLY).number(), 0) ==
      MAP_FAILED)
    return;
  std::ranges::for_each(ranges, replace_by_copy);
}

}  // namespace outpace::plugin
