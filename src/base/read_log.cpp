#include "base/read_log.h"

#include <sys/stat.h>

#include <filesystem>
#include <utility>

#include "base/error.h"

namespace outpace {
namespace {

constexpr int kMostLinks = 40;  // in a row, as Linux has it

thread_local ReadLog* newest_log = nullptr;

}  // namespace

std::string place_of(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code unreadable;
  fs::path place = fs::absolute(path, unreadable);
  for (int links = 0; links < kMostLinks; ++links) {
    const fs::path resolved = fs::weakly_canonical(place, unreadable);
    if (unreadable) break;
    const fs::path target = fs::read_symlink(resolved, unreadable);
    if (unreadable) return resolved;
    place = resolved.parent_path() / target;
  }
  return place;
}

std::optional<InputFile> InputFile::at(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  InputFile file;
  file.path_ = path;
  file.place_ = place_of(path);
  // The time tells it from a later file that gets the number of its inode.
  file.identity_ = {status.st_dev, status.st_ino, status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
  return file;
}

void require_apart(const std::string& output, const std::vector<InputFile>& inputs) {
  const std::optional<InputFile> replaced = InputFile::at(place_of(output));
  for (const InputFile& input : inputs) {
    if (!replaced || !input.matches(*replaced)) continue;
    fail(ErrorKind::bad_input, "writing '{}' would destroy the input '{}'. Give the output another name.",
         output, input.path());
  }
}

ReadLog::ReadLog() : older_(std::exchange(newest_log, this)) {}

ReadLog::~ReadLog() { newest_log = older_; }

void ReadLog::note(const std::string& path) {
  if (newest_log == nullptr) return;
  if (std::optional<InputFile> file = InputFile::at(path)) newest_log->files_.push_back(std::move(*file));
}

void ReadLog::require_unread(const std::string& output) {
  if (newest_log != nullptr) require_apart(output, newest_log->files_);
}

void ReadLog::forget(const std::string& path) {
  if (const std::optional<InputFile> forgotten = InputFile::at(path))
    std::erase_if(files_, [&](const InputFile& file) { return file.matches(*forgotten); });
}

}  // namespace outpace
