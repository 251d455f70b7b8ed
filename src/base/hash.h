#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace outpace {

// A 128-bit hash, which is wide enough to stand for what it was taken of.
struct Fingerprint {
  uint64_t high = 0, low = 0;

  std::string text() const;  // 32 hexadecimal digits
  auto operator<=>(const Fingerprint&) const = default;
};

Fingerprint hash_bytes(std::string_view bytes);
inline std::string digest(std::string_view bytes) { return hash_bytes(bytes).text(); }

}  // namespace outpace
