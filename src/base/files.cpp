#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/mappings.h"
#include "base/staged_file.h"
#include "base/tensor.h"

namespace outpace {
namespace {

// A smaller file is copied, which costs little and lets it be overwritten afterwards.
constexpr off_t kLeastMappedBytes = 1 << 20;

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
  if (!S_ISREG(status.st_mode)) return Bytes::from(read_stream(file, path));
  if (status.st_size < kLeastMappedBytes) return aligned_copy(read_stream(file, path));
  const auto size = static_cast<size_t>(status.st_size);
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) fail_on("map", path);
  return {{static_cast<const char*>(address), size},
          own_file_mapping(address, {with_links_followed(path), status})};
}

void write_file(const std::string& path, const std::vector<std::string_view>& pieces) {
  StagedFile file(path);
  for (const std::string_view piece : pieces) file.append(piece);
  file.publish();
}

}  // namespace outpace
