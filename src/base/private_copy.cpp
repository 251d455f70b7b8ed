#include "base/private_copy.h"

#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <cerrno>
#include <cstdlib>
#include <optional>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "base/mappings.h"
#include "base/memory.h"
#include "base/tensor.h"

namespace outpace {
namespace {

constexpr off_t kLeastMappedBytes = 1 << 20;
// Renaming another file onto this one counts as a change too, so one attempt is not enough.
constexpr int kMostCopyAttempts = 3;

std::vector<std::string> folders_for_copy_of(const std::string& path) {
  const std::string file = with_links_followed(path);
  std::vector<std::string> folders = {"/var/tmp", "/tmp", file.substr(0, file.rfind('/') + 1)};
  if (const char* chosen = std::getenv("TMPDIR")) folders.insert(folders.begin(), chosen);
  return folders;
}

// A copy in a file system that lives in memory would save none.
bool is_on_disk_with_room(const Descriptor& copy, off_t size) {
  struct statfs disk = {};
  if (fstatfs(copy.number(), &disk) != 0 || disk.f_type == TMPFS_MAGIC) return false;
  // It leaves room to save an engine.
  return disk.f_bavail * disk.f_bsize / 2 > static_cast<uint64_t>(size);
}

bool copy_content(const Descriptor& from, const Descriptor& to, off_t size) {
  // Where the file system can share blocks between files, nothing is copied.
  if (ioctl(to.number(), FICLONE, from.number()) == 0) return lseek(to.number(), 0, SEEK_END) == size;
  for (off_t done = 0; done < size;) {
    const ssize_t count = sendfile(to.number(), from.number(), &done, size - done);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
  }
  return true;
}

std::optional<Bytes> copy_on_disk(const Descriptor& file, off_t size, const std::string& path) {
  // Passing this limit would kill the process.
  rlimit largest_file = {};
  if (getrlimit(RLIMIT_FSIZE, &largest_file) != 0 || largest_file.rlim_cur < size) return std::nullopt;
  for (const std::string& folder : folders_for_copy_of(path)) {
    const Descriptor copy(folder, O_RDWR | O_TMPFILE | O_EXCL);
    if (!is_on_disk_with_room(copy, size) || !copy_content(file, copy, size)) continue;
    void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, copy.number(), 0);
    if (address == MAP_FAILED) fail_on("map", path);
    return Bytes{{static_cast<const char*>(address), static_cast<size_t>(size)},
                 own_file_mapping(address, size)};
  }
  return std::nullopt;
}

Bytes copy_in_memory(const Descriptor& file, off_t size, const std::string& path) {
  if (!fits_host_memory(size)) fail_for_host_memory(size, fmt::format("reading '{}'", path));
  const auto copy = std::make_shared<const Tensor>(DType::u8, Shape{size});  // for its alignment
  off_t done = 0;
  while (done < size) {
    const ssize_t count = pread(file.number(), copy->data<char>() + done, size - done, done);
    if (count == 0) break;
    if (count > 0) done += count;
    if (count < 0 && errno != EINTR) fail_on("read", path);
  }
  return {{copy->data<char>(), static_cast<size_t>(done)}, copy};
}

// Unlike the time of modification, which `cp -p` sets, the time of change cannot be put back.
auto size_and_change_time(const Descriptor& file, const std::string& path) {
  struct stat status = {};
  if (fstat(file.number(), &status) != 0) fail_on("read", path);
  return std::tuple(status.st_size, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

}  // namespace

Bytes private_copy(const Descriptor& file, const std::string& path) {
  for (int attempt = 0; attempt < kMostCopyAttempts; ++attempt) {
    const auto before = size_and_change_time(file, path);
    const off_t size = std::get<0>(before);
    // A write that is under way has set that time already. Looking for data waits until it is done.
    lseek(file.number(), 0, SEEK_DATA);
    std::optional<Bytes> copy = size >= kLeastMappedBytes ? copy_on_disk(file, size, path) : std::nullopt;
    if (!copy) copy = copy_in_memory(file, size, path);
    if (size_and_change_time(file, path) == before) return *copy;
  }
  fail(ErrorKind::bad_input, "'{}' changed while it was being read. Try again once it has been written.",
       path);
}

}  // namespace outpace
