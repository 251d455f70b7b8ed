#include "base/files.h"

#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <functional>
#include <optional>
#include <system_error>
#include <tuple>

#include "base/error.h"
#include "base/mappings.h"
#include "base/memory.h"
#include "base/read_log.h"
#include "base/staged_file.h"
#include "base/tensor.h"

namespace outpace {
namespace {

constexpr off_t kLeastMappedBytes = 1 << 20;
// Renaming another file onto this one counts as a change too, so one attempt is not enough.
constexpr int kMostCopyAttempts = 3;

std::vector<std::string> temporary_folders() {
  std::vector<std::string> folders = {"/var/tmp", "/tmp"};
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

// A mapped file without a name in the first of the folders in which `fill` succeeds.
std::optional<Bytes> unnamed_file(off_t size, const std::vector<std::string>& folders,
                                  const std::function<bool(const Descriptor&)>& fill) {
  // Passing this limit would kill the process.
  rlimit largest_file = {};
  if (getrlimit(RLIMIT_FSIZE, &largest_file) != 0 || largest_file.rlim_cur < size) return std::nullopt;
  for (const std::string& folder : folders) {
    const Descriptor copy(folder, O_RDWR | O_TMPFILE | O_EXCL);
    if (!is_on_disk_with_room(copy, size) || !fill(copy)) continue;
    void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, copy.number(), 0);
    if (address == MAP_FAILED) return std::nullopt;
    return Bytes{{static_cast<const char*>(address), static_cast<size_t>(size)},
                 own_file_mapping(address, size)};
  }
  return std::nullopt;
}

std::optional<Bytes> copy_on_disk(const Descriptor& file, off_t size, const std::string& path) {
  const std::string target = with_links_followed(path);
  std::vector<std::string> folders = temporary_folders();
  folders.push_back(target.substr(0, target.rfind('/') + 1));
  return unnamed_file(size, folders, [&](const Descriptor& copy) { return copy_content(file, copy, size); });
}

bool write_at(const Descriptor& file, std::string_view bytes, off_t start) {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(file.number(), bytes.data(), bytes.size(), start);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
    start += std::max<ssize_t>(count, 0);
  }
  return true;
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

// What a regular file holds, where no other process can change it. A mapping of the file itself would show
// what is written there later, and fault if it shrinks.
//
// A large file is copied to one that has no name, and that is mapped, so that its pages can be released. A
// small one is read into memory, as is any for which no disk has room. Fails if the file keeps changing
// meanwhile. `path` is where `file` was opened.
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

std::string read_stream(const Descriptor& file, const std::string& path) {
  std::string content;
  std::array<char, 1 << 16> block;
  while (true) {
    const ssize_t count = read(file.number(), block.data(), block.size());
    if (count == 0) return content;
    if (count > 0) content.append(block.data(), count);
    if (count < 0 && errno != EINTR) fail_on("read", path);
  }
}

}  // namespace

void fail_on(const char* action, const std::string& path) {
  const int code = errno;
  const bool bad_path = code == ENOENT || code == ENOTDIR || code == EISDIR || code == EACCES ||
                        code == EPERM || code == ENAMETOOLONG || code == ELOOP || code == EROFS;
  const bool is_full = code == ENOSPC || code == EDQUOT;
  fail(bad_path ? ErrorKind::bad_input : ErrorKind::device, "cannot {} '{}': {}{}", action, path,
       std::generic_category().message(code), is_full ? "; free some space, or write to another disk" : "");
}

std::string with_links_followed(const std::string& path) {
  std::array<char, PATH_MAX> resolved;
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

Bytes Bytes::from(std::string content) {
  auto owner = std::make_shared<const std::string>(std::move(content));
  return {*owner, owner};
}

Bytes map_file(const std::string& path) {
  const Descriptor file(path, O_RDONLY);
  struct stat status = {};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_on("read", path);
  ReadLog::note(path);
  return S_ISREG(status.st_mode) ? private_copy(file, path) : Bytes::from(read_stream(file, path));
}

std::vector<Bytes> spilled_to_disk(const std::vector<std::string_view>& pieces) {
  constexpr int64_t kPage = 4096;
  Shape starts;
  int64_t size = 0;
  for (const std::string_view piece : pieces)
    size = starts.emplace_back(round_up(size, kPage)) + std::ssize(piece);
  const std::optional<Bytes> file = unnamed_file(size, temporary_folders(), [&](const Descriptor& copy) {
    return std::ranges::equal(
        pieces, starts, [&](std::string_view piece, int64_t start) { return write_at(copy, piece, start); });
  });
  std::vector<Bytes> parts;
  for (size_t index = 0; file && index < pieces.size(); ++index)
    parts.push_back({file->view.substr(starts[index], pieces[index].size()), file->owner});
  return parts;
}

void write_file(const std::string& path, const std::vector<std::string_view>& pieces) {
  StagedFile file(path);
  for (const std::string_view piece : pieces) file.append(piece);
  file.publish();
}

}  // namespace outpace
