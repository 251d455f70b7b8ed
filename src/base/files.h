#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace outpace {

// Read-only bytes, and what keeps them alive.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  static Bytes from(std::string content);
};

Bytes map_file(const std::string& path);  // a private copy, which later writes to the file do not reach

// The pieces in a mapped file that has no name, so that their pages can be released. Each starts a page. It
// is empty if no disk has room.
std::vector<Bytes> spilled_to_disk(const std::vector<std::string_view>& pieces);

// Writes to disk beside `path` and renames, so that a failure or a power cut leaves what was there whole.
void write_file(const std::string& path, const std::vector<std::string_view>& pieces);

}  // namespace outpace
