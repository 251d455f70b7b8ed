#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/files.h"

// Tagged, aligned sections under one checksum: the container of an engine file, and of whatever else is
// saved. See docs/engine-file.md.
namespace outpace {

constexpr int kEngineFormatVersion = 2;  // which is written; every earlier one is read

struct SectionToWrite {
  std::string tag;
  std::vector<Bytes> pieces;
};

inline SectionToWrite text_section(std::string tag, std::string text) {
  return {std::move(tag), {Bytes::from(std::move(text))}};
}

struct Section {
  std::string tag;
  Bytes content;
};

struct SectionFile {
  int format_version = kEngineFormatVersion;
  std::vector<Section> sections;
};

bool starts_as_engine_file(std::string_view bytes);

void write_sections(const std::string& path, const std::vector<SectionToWrite>& sections);

// The sections are views of `file`. `path` is for messages.
SectionFile read_sections(const Bytes& file, const std::string& path);

// The same in memory. Decoding gives nothing for damaged bytes, and otherwise views of them.
using TakePieces = std::function<void(const std::vector<std::string_view>&)>;
void encode_sections(const std::vector<SectionToWrite>& sections, const TakePieces& take);
std::string encode_sections(const std::vector<SectionToWrite>& sections);
std::optional<std::vector<Section>> decode_sections(std::string_view bytes);

[[noreturn]] void fail_as_damaged(const std::string& path, std::string_view symptom);

}  // namespace outpace
