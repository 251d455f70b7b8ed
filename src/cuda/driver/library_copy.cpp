#include "cuda/driver/library_copy.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include <filesystem>
#include <span>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/shape.h"

namespace outpace::cuda {
namespace {

struct Copy {
  std::string name;
  int original_file, own_file;
};

// Maps the read-only segments from the original file instead, and frees the copy's pages of them.
int share_code(dl_phdr_info* library, size_t /*size*/, void* data) {
  const Copy& copy = *static_cast<const Copy*>(data);
  if (copy.name != library->dlpi_name) return 0;
  const int64_t page = sysconf(_SC_PAGESIZE);
  for (const ElfW(Phdr) & segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
    const auto offset = static_cast<int64_t>(segment.p_offset);
    const int64_t first = round_up(offset, page);
    const int64_t bytes = (offset + static_cast<int64_t>(segment.p_filesz)) / page * page - first;
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void* address = reinterpret_cast<void*>(library->dlpi_addr + segment.p_vaddr + (first - offset));
    const int protection = PROT_READ | ((segment.p_flags & PF_X) != 0 ? PROT_EXEC : 0);
    if (bytes > 0 &&
        mmap(address, bytes, protection, MAP_PRIVATE | MAP_FIXED, copy.original_file, first) == address)
      fallocate(copy.own_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, first, bytes);
  }
  return 1;
}

}  // namespace

// The loader opens a file only once, so the copy comes from a file in memory.
std::string load_copy_of_library(const std::string& path) {
  const Descriptor original(path, O_RDONLY);
  Descriptor own(memfd_create(std::filesystem::path(path).filename().c_str(), MFD_CLOEXEC));
  constexpr size_t kBytesAtOnce = 1 << 30;
  ssize_t sent = 1;
  while (sent > 0) sent = sendfile(own.number(), original.number(), nullptr, kBytesAtOnce);
  std::error_code error;
  const std::filesystem::path files = std::filesystem::canonical("/proc/self/fd", error);
  if (sent < 0 || error) fail_on("copy", path);
  Copy copy{files / std::to_string(own.number()), original.number(), own.number()};
  if (dlopen(copy.name.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) fail(ErrorKind::device, "{}", dlerror());
  own.keep_open();  // or another file would get its name
  dl_iterate_phdr(share_code, &copy);
  return copy.name;
}

}  // namespace outpace::cuda
