#pragma once

#include <optional>
#include <string>
#include <tuple>
#include <vector>

// Keeps outputs from landing on inputs.
namespace outpace {

// Where writing to `path` would put a file: absolute, and through every link, even one that leads nowhere
// yet.
std::string place_of(const std::string& path);

// A regular file as it was when it was read.
class InputFile {
 public:
  static std::optional<InputFile> at(const std::string& path);  // nothing for a stream or a missing file

  const std::string& path() const { return path_; }
  // Whether `other` is this file under any name, or has since taken its place.
  bool matches(const InputFile& other) const {
    return other.identity_ == identity_ || other.place_ == place_;
  }

 private:
  std::string path_, place_;
  std::tuple<uint64_t, uint64_t, int64_t, int64_t> identity_;
};

// Fails if writing to `output` would replace one of `inputs`.
void require_apart(const std::string& output, const std::vector<InputFile>& inputs);

// While it lives, it lists the files that its thread reads, and that thread cannot replace them.
class ReadLog {
 public:
  ReadLog();
  ReadLog(const ReadLog&) = delete;
  ReadLog& operator=(const ReadLog&) = delete;
  ~ReadLog();

  // These two concern the thread's newest log, and do nothing if it has none.
  static void note(const std::string& path);
  static void require_unread(const std::string& output);

  const std::vector<InputFile>& files() const { return files_; }
  void forget(const std::string& path);

 private:
  ReadLog* older_;
  std::vector<InputFile> files_;
};

}  // namespace outpace
