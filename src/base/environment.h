#pragma once

#include <cstdlib>
#include <string>

namespace outpace {

// The value of an environment variable, or nothing if it is not set.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

}  // namespace outpace
