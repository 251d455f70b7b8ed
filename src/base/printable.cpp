#include "base/printable.h"

#include <algorithm>
#include <bit>
#include <optional>

namespace outpace {
namespace {

// The first and last of each range of characters beyond ASCII that are escaped.
constexpr std::pair<char32_t, char32_t> kHiddenCharacters[] = {
    {0x80, 0x9f},      // C1 controls
    {0x61c, 0x61c},    // Arabic letter mark
    {0x200b, 0x200b},  // zero-width space
    {0x200e, 0x200f},  // marks of direction
    {0x2028, 0x202e},  // separators of lines and paragraphs, embeddings and overrides
    {0x2060, 0x206f},  // invisible operators, isolates
    {0xfeff, 0xfeff},  // byte-order mark
};

struct Character {
  char32_t code;
  size_t bytes;
};

// Nothing, unless `text` starts with valid UTF-8 of two bytes or more.
std::optional<Character> leading_multibyte(std::string_view text) {
  constexpr char32_t kLeastCode[] = {0, 0, 0x80, 0x800, 0x10000};  // for each length
  const auto first = static_cast<unsigned char>(text.front());
  const size_t bytes = std::countl_one(first);
  if (bytes < 2 || bytes > 4 || bytes > text.size()) return std::nullopt;
  char32_t code = first & (0x7f >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return std::nullopt;
    code = code << 6 | (next & 0x3f);
  }
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kLeastCode[bytes] || code > 0x10ffff || is_surrogate) return std::nullopt;
  return Character{code, bytes};
}

bool is_hidden(char32_t code) {
  return std::ranges::any_of(kHiddenCharacters,
                             [&](const auto& range) { return code >= range.first && code <= range.second; });
}

std::string escaped(std::string_view text, std::string_view line_end) {
  std::string result;
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text.front());
    const std::optional<Character> wide = leading_multibyte(text);
    const size_t bytes = wide ? wide->bytes : 1;
    if (byte == '\n') {
      result += line_end;
    } else if (wide && is_hidden(wide->code)) {
      result += fmt::format("\\u{:04x}", static_cast<uint32_t>(wide->code));
    } else if (wide || (byte >= ' ' && byte <= '~')) {
      result += text.substr(0, bytes);
    } else {
      result += fmt::format("\\x{:02x}", byte);
    }
    text.remove_prefix(bytes);
  }
  return result;
}

}  // namespace

std::string printable(std::string_view text) { return escaped(text, "\\n"); }

std::string printable_lines(std::string_view text) { return escaped(text, "\n"); }

std::string in_one_line(const Error& error) {
  return escaped(error.what(), dynamic_cast<const MultilineError*>(&error) != nullptr ? " " : "\\n");
}

}  // namespace outpace
