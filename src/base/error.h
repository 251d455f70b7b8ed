#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace outpace {

enum class ErrorKind {
  invalid_model,  // the file breaks ONNX's rules, or is not a model
  unsupported,    // valid, but beyond what Outpace implements
  bad_input,      // a tensor, path or option that the caller gave
  device,         // the GPU, its libraries, memory or the file system
  internal,       // a broken invariant of ours
};

// The one exception type. Its message names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const { return kind_; }

 private:
  ErrorKind kind_;
};

template <typename... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, fmt::format(format, std::forward<Args>(args)...));
}

// States an invariant of our own code. Never for checking a user's input.
inline void ensure(bool holds, const char* what) {
  if (!holds) fail(ErrorKind::internal, "internal error: expected that {}", what);
}

}  // namespace outpace
