#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace outpace::cuda {

// What a build decided and compiled.
struct Seal {
  std::string device;                          // the GPU that the choices were made for
  std::map<std::string, std::string> choices;  // candidates' names, by the digest of a tuning key
  std::map<std::string, std::string> cubins;   // by the digest of architecture, headers and source

  bool operator==(const Seal&) const = default;
};

std::string encode_seal(const Seal& seal);

// Nothing if the bytes are damaged, or come from another back end or format.
std::optional<Seal> decode_seal(std::string_view bytes);

}  // namespace outpace::cuda
