#include "base/staged_file.h"

#include <sys/stat.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <cstdio>

#include "base/error.h"
#include "base/read_log.h"

namespace outpace {
namespace {

// The clock tells apart containers that share a folder and a process number.
std::string temporary_name() {
  static std::atomic<unsigned> counter = 0;
  return fmt::format(".outpace-{}-{}-{:x}", getpid(), counter++,
                     std::chrono::steady_clock::now().time_since_epoch().count());
}

// The only way for an ordinary user to give a name to a file that has none.
std::string link_to(const Descriptor& file) { return fmt::format("/proc/self/fd/{}", file.number()); }

// Pipes, devices and the folders of some file systems have nothing to wait for, and say so with EINVAL.
bool reaches_disk(const Descriptor& file) { return fsync(file.number()) == 0 || errno == EINVAL; }

}  // namespace

StagedFile::StagedFile(std::string path) : path_(std::move(path)), target_(with_links_followed(path_)) {
  ReadLog::require_unread(path_);
  struct stat status = {};
  const bool exists = stat(path_.c_str(), &status) == 0;
  // Renaming would replace a pipe or a device, and cut off a redirected /dev/stdout.
  if (exists && (!S_ISREG(status.st_mode) || path_.starts_with("/dev/std"))) {
    if (file_.emplace(path_, O_WRONLY | O_APPEND).number() < 0) fail_on("write", path_);
    return;
  }
  folder_ = target_.substr(0, target_.rfind('/') + 1) + ".";
  temporary_ = folder_ + "/" + temporary_name();
  is_named_ = access(link_to(file_.emplace(folder_, O_WRONLY | O_TMPFILE)).c_str(), F_OK) != 0;
  if (is_named_) file_.emplace(temporary_, O_WRONLY | O_CREAT | O_EXCL);
  if (file_->number() < 0) fail_on("write", path_);
  if (exists) fchmod(file_->number(), status.st_mode & 0777);
}

StagedFile::~StagedFile() {
  if (is_named_) unlink(temporary_.c_str());
}

void StagedFile::append(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(file_->number(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_on("write", path_);
    if (count > 0) bytes.remove_prefix(count);
  }
}

void StagedFile::sync() {
  if (!reaches_disk(*file_)) fail_on("write", path_);
}

void StagedFile::publish() {
  sync();
  publish_unsynced();
  // A stream has no folder, and one that may be written but not read cannot be opened.
  const Descriptor folder(folder_, O_RDONLY | O_DIRECTORY);
  if (folder.number() >= 0 && !reaches_disk(folder)) fail_on("write", path_);
}

void StagedFile::publish_unsynced() {
  const bool is_stream = temporary_.empty();
  if (!is_stream && !is_named_) {
    if (linkat(AT_FDCWD, link_to(*file_).c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0)
      fail_on("write", path_);
    is_named_ = true;
  }
  if (!file_->close_now()) fail_on("write", path_);
  if (!is_stream && std::rename(temporary_.c_str(), target_.c_str()) != 0) fail_on("write", path_);
  is_named_ = false;
}

}  // namespace outpace
