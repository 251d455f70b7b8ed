#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>
#include <utility>

// What reading and writing files share.
namespace outpace {

// An open file, or a negative number if it could not be opened.
class Descriptor {
 public:
  Descriptor(const std::string& path, int flags) : number_(open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  int number() const { return number_; }
  // Some file systems report a failed write only here.
  bool close_now() { return close(std::exchange(number_, -1)) == 0; }
  void keep_open() { number_ = -1; }

 private:
  int number_;
};

// Reports `errno`, as the caller's mistake when the path is to blame and as a system fault otherwise.
[[noreturn]] void fail_on(const char* action, const std::string& path);

std::string with_links_followed(const std::string& path);

}  // namespace outpace
