#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/mappings.h"
#include "base/tensor.h"

namespace outpace {
namespace {

// A smaller file is copied, which costs little and lets it be overwritten afterwards.
constexpr off_t kLeastMappedBytes = 1 << 20;

// Reports `errno`, as the caller's mistake when the path is to blame and as a system fault otherwise.
[[noreturn]] void fail_on(const char* action, const std::string& path) {
  const int code = errno;
  const bool bad_path = code == ENOENT || code == ENOTDIR || code == EISDIR || code == EACCES ||
                        code == EPERM || code == ENAMETOOLONG || code == ELOOP || code == EROFS;
  fail(bad_path ? ErrorKind::bad_input : ErrorKind::device, "cannot {} '{}': {}", action, path,
       std::generic_category().message(code));
}

class Descriptor {
 public:
  Descriptor(const std::string& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }
  // Some file systems report a failed write only here.
  bool close_now() { return close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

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

Bytes aligned_copy(const std::string& content) {
  const auto copy = std::make_shared<const Tensor>(DType::u8, Shape{std::ssize(content)});
  content.copy(copy->data<char>(), content.size());
  return {{copy->data<char>(), content.size()}, copy};
}

void write_and_close(Descriptor& file, const std::vector<std::string_view>& pieces, const std::string& path) {
  if (file.number() < 0) fail_on("write", path);
  for (std::string_view piece : pieces) {
    while (!piece.empty()) {
      const ssize_t count = write(file.number(), piece.data(), piece.size());
      if (count < 0 && errno != EINTR) fail_on("write", path);
      if (count > 0) piece.remove_prefix(count);
    }
  }
  if (!file.close_now()) fail_on("write", path);
}

std::string with_links_followed(const std::string& path) {
  std::array<char, PATH_MAX> resolved;
  return realpath(path.c_str(), resolved.data()) != nullptr ? resolved.data() : path;
}

// The clock tells apart containers that share a folder and a process number.
std::string temporary_beside(const std::string& path) {
  static std::atomic<unsigned> counter = 0;
  const std::string_view folder = std::string_view(path).substr(0, path.rfind('/') + 1);
  return fmt::format("{}.outpace-{}-{}-{:x}", folder, getpid(), counter++,
                     std::chrono::steady_clock::now().time_since_epoch().count());
}

}  // namespace

Bytes Bytes::from(std::string content) {
  auto owner = std::make_shared<const std::string>(std::move(content));
  return {*owner, owner};
}

Bytes map_file(const std::string& path) {
  const Descriptor file(path, O_RDONLY);
  struct stat status = {};
  if (file.number() < 0 || fstat(file.number(), &status) != 0) fail_on("read", path);
  if (!S_ISREG(status.st_mode)) return Bytes::from(read_stream(file, path));
  if (status.st_size < kLeastMappedBytes) return aligned_copy(read_stream(file, path));
  const auto size = static_cast<size_t>(status.st_size);
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) fail_on("map", path);
  return {{static_cast<const char*>(address), size},
          own_file_mapping(address, {with_links_followed(path), status})};
}

void write_file(const std::string& path, const std::vector<std::string_view>& pieces) {
  // Renaming would replace a pipe or a device, and cut off a redirected /dev/stdout.
  struct stat status = {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && (!S_ISREG(status.st_mode) || path.starts_with("/dev/std"))) {
    Descriptor stream(path, O_WRONLY | O_APPEND);
    write_and_close(stream, pieces, path);
    return;
  }
  const std::string target = with_links_followed(path);
  const std::string temporary = temporary_beside(target);
  Descriptor file(temporary, O_WRONLY | O_CREAT | O_EXCL);
  try {
    if (exists && file.number() >= 0) fchmod(file.number(), status.st_mode & 0777);
    write_and_close(file, pieces, path);
    if (std::rename(temporary.c_str(), target.c_str()) != 0) fail_on("write", path);
  } catch (...) {
    unlink(temporary.c_str());
    throw;
  }
}

}  // namespace outpace
