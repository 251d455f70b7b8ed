#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace outpace::cuda {

// What a build decided and compiled.
struct CompiledBlob {
  std::string device;                          // the GPU that the choices were made for
  std::map<std::string, std::string> choices;  // candidates' names, by tuning key
  std::map<std::string, std::string> cubins;   // by the digest of architecture, headers and source

  bool operator==(const CompiledBlob&) const = default;
};

std::string encode_blob(const CompiledBlob& blob);

// Nothing if the bytes are damaged, or come from another back end or format.
std::optional<CompiledBlob> decode_blob(std::string_view bytes);

}  // namespace outpace::cuda
