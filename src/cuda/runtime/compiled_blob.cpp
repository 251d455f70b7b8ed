#include "cuda/runtime/compiled_blob.h"

#include "base/sections.h"

namespace outpace::cuda {
namespace {

// The last two are followed by a key.
constexpr const char* kDeviceTag = "device";
constexpr const char* kChoiceTag = "choice ";
constexpr const char* kCubinTag = "cubin ";

}  // namespace

std::string encode_blob(const CompiledBlob& blob) {
  std::vector<SectionToWrite> sections = {text_section(kDeviceTag, blob.device)};
  for (const auto& [key, name] : blob.choices) sections.push_back(text_section(kChoiceTag + key, name));
  for (const auto& [key, cubin] : blob.cubins) sections.push_back(text_section(kCubinTag + key, cubin));
  return encode_sections(sections);
}

std::optional<CompiledBlob> decode_blob(std::string_view bytes) {
  const std::optional<std::vector<Section>> sections = decode_sections(bytes);
  if (!sections) return std::nullopt;
  CompiledBlob blob;
  for (const auto& [tag, content] : *sections) {
    const std::string key = tag.substr(tag.find(' ') + 1);
    if (tag == kDeviceTag) blob.device = content.view;
    if (tag.starts_with(kChoiceTag)) blob.choices[key] = content.view;
    if (tag.starts_with(kCubinTag)) blob.cubins[key] = content.view;
  }
  return blob;
}

}  // namespace outpace::cuda
