#include "base/files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdlib>
#include <system_error>

#include "base/error.h"
#include "base/private_copy.h"
#include "base/read_log.h"
#include "base/staged_file.h"

namespace outpace {
namespace {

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

void write_file(const std::string& path, const std::vector<std::string_view>& pieces) {
  StagedFile file(path);
  for (const std::string_view piece : pieces) file.append(piece);
  file.publish();
}

}  // namespace outpace
