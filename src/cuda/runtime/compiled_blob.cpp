#include "cuda/runtime/compiled_blob.h"

#include <cstdint>
#include <cstring>

#include "base/hash.h"

// A seal is kMagic, the digest of the rest, the device and two tables. A text is its 64-bit length and
// its bytes; a table is a text that holds keys and values in turn.
namespace outpace::cuda {
namespace {

using Table = std::map<std::string, std::string>;

constexpr std::string_view kMagic = "outpace cuda seal 1\n";
constexpr size_t kDigestSize = 32;

void append_text(std::string& bytes, std::string_view text) {
  const uint64_t size = text.size();
  bytes.append(reinterpret_cast<const char*>(&size), sizeof size).append(text);
}

void append_table(std::string& bytes, const Table& table) {
  std::string entries;
  for (const auto& [key, value] : table) {
    append_text(entries, key);
    append_text(entries, value);
  }
  append_text(bytes, entries);
}

std::optional<std::string_view> take_text(std::string_view& bytes) {
  uint64_t size = 0;
  if (bytes.size() < sizeof size) return std::nullopt;
  std::memcpy(&size, bytes.data(), sizeof size);
  if (size > bytes.size() - sizeof size) return std::nullopt;
  const std::string_view text = bytes.substr(sizeof size, size);
  bytes.remove_prefix(sizeof size + size);
  return text;
}

std::optional<Table> take_table(std::string_view& bytes) {
  std::optional<std::string_view> entries = take_text(bytes);
  if (!entries) return std::nullopt;
  Table table;
  while (!entries->empty()) {
    const auto key = take_text(*entries);
    const auto value = take_text(*entries);
    if (!key || !value) return std::nullopt;
    table.emplace(*key, *value);
  }
  return table;
}

}  // namespace

std::string encode_seal(const Seal& seal) {
  std::string body;
  append_text(body, seal.device);
  append_table(body, seal.choices);
  append_table(body, seal.cubins);
  return std::string(kMagic) + digest(body) + body;
}

std::optional<Seal> decode_seal(std::string_view bytes) {
  if (!bytes.starts_with(kMagic) || bytes.size() < kMagic.size() + kDigestSize) return std::nullopt;
  std::string_view body = bytes.substr(kMagic.size() + kDigestSize);
  if (bytes.substr(kMagic.size(), kDigestSize) != digest(body)) return std::nullopt;
  const auto device = take_text(body);
  auto choices = take_table(body);
  auto cubins = take_table(body);
  if (!device || !choices || !cubins || !body.empty()) return std::nullopt;
  return Seal{std::string(*device), std::move(*choices), std::move(*cubins)};
}

}  // namespace outpace::cuda
