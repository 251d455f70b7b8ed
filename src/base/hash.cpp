#include "base/hash.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace outpace {

std::string Fingerprint::text() const { return fmt::format("{:016x}{:016x}", high, low); }

Fingerprint hash_bytes(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return {hash.high64, hash.low64};
}

}  // namespace outpace
