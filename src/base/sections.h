#pragma once

#include <string>
#include <vector>

#include "base/files.h"

// The container of an engine file: tagged, aligned sections under one checksum. See docs/engine-file.md.
namespace outpace {

constexpr int kEngineFormatVersion = 2;  // which is written; every earlier one is read

struct SectionToWrite {
  std::string tag;
  std::vector<Bytes> pieces;
};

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

[[noreturn]] void fail_as_damaged(const std::string& path, std::string_view symptom);

}  // namespace outpace
