#include "base/sections.h"

#include <xxhash.h>

#include <fmt/format.h>
#include <algorithm>
#include <array>
#include <bit>
#include <deque>

#include "base/error.h"

namespace outpace {
namespace {

static_assert(std::endian::native == std::endian::little, "headers are copied as they lie in memory");

constexpr size_t kBlock = 64;
constexpr std::array<char, 8> kEngineMagic = {'\x89', 'O', 'U', 'T', 'P', 'A', 'C', 'E'};
constexpr std::array<char, kBlock> kZeros = {};

struct FileHeader {
  std::array<char, 8> magic = kEngineMagic;
  uint64_t format_version = kEngineFormatVersion;
  uint64_t file_size = 0;
  uint64_t checksum = 0;  // of everything after this header
  std::array<char, 32> reserved = {};
};

struct SectionHeader {
  std::array<char, 56> tag = {};
  uint64_t size = 0;
};

static_assert(sizeof(FileHeader) == kBlock && sizeof(SectionHeader) == kBlock);

template <typename Header>
std::string_view bytes_of(const Header& header) {
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

template <typename Header>
Header header_at(std::string_view bytes) {
  std::array<char, kBlock> block;
  std::copy_n(bytes.begin(), kBlock, block.begin());
  return std::bit_cast<Header>(block);
}

size_t padding_after(size_t size) { return (kBlock - size % kBlock) % kBlock; }

// The format fixes the algorithm, so this does not follow hash_bytes.
uint64_t checksum_of(const std::vector<std::string_view>& pieces) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  for (const std::string_view piece : pieces) XXH3_64bits_update(state.get(), piece.data(), piece.size());
  return XXH3_64bits_digest(state.get());
}

FileHeader checked_header(std::string_view bytes, const std::string& path) {
  if (bytes.size() < kBlock || !starts_as_engine_file(bytes))
    fail_as_damaged(path, "its header is incomplete");
  const auto header = header_at<FileHeader>(bytes);
  if (header.format_version > kEngineFormatVersion) {
    fail(
        ErrorKind::unsupported,
        "{} has engine format version {}, and this release reads up to version {}. Upgrade Outpace, or build "
        "the engine again from its ONNX file.",
        path, header.format_version, kEngineFormatVersion);
  }
  if (header.format_version == 0 || header.reserved != FileHeader().reserved) {
    fail_as_damaged(path, "its header is not valid");
  }
  if (header.file_size != bytes.size()) {
    fail_as_damaged(path, fmt::format("it has {} bytes instead of {}", bytes.size(), header.file_size));
  }
  if (header.checksum != checksum_of({bytes.substr(kBlock)})) fail_as_damaged(path, "its checksum is wrong");
  return header;
}

// Gives `use` the pieces of the whole, without copying the sections' contents.
template <typename Use>
void lay_out(const std::vector<SectionToWrite>& sections, const Use& use) {
  std::deque<SectionHeader> headers;  // `pieces` points into it
  std::vector<std::string_view> pieces;
  for (const SectionToWrite& section : sections) {
    SectionHeader& header = headers.emplace_back();
    ensure(section.tag.size() <= header.tag.size(), "a section's tag fits its header");
    std::copy(section.tag.begin(), section.tag.end(), header.tag.begin());
    pieces.push_back(bytes_of(header));
    for (const Bytes& piece : section.pieces) {
      pieces.push_back(piece.view);
      header.size += piece.view.size();
    }
    pieces.emplace_back(kZeros.data(), padding_after(header.size));
  }
  FileHeader header{.file_size = kBlock, .checksum = checksum_of(pieces)};
  for (const std::string_view piece : pieces) header.file_size += piece.size();
  pieces.insert(pieces.begin(), bytes_of(header));
  use(pieces);
}

}  // namespace

void fail_as_damaged(const std::string& path, std::string_view symptom) {
  fail(ErrorKind::invalid_model,
       "the engine file {} is damaged: {}. Copy it again, or rebuild it from its ONNX file.", path, symptom);
}

bool starts_as_engine_file(std::string_view bytes) {
  return bytes.starts_with(std::string_view(kEngineMagic.data(), kEngineMagic.size()));
}

void write_sections(const std::string& path, const std::vector<SectionToWrite>& sections) {
  lay_out(sections, [&](const auto& pieces) { write_file(path, pieces); });
}

void encode_sections(const std::vector<SectionToWrite>& sections, const TakePieces& take) {
  lay_out(sections, take);
}

std::string encode_sections(const std::vector<SectionToWrite>& sections) {
  std::string bytes;
  lay_out(sections, [&](const auto& pieces) { bytes = fmt::to_string(fmt::join(pieces, "")); });
  return bytes;
}

std::optional<std::vector<Section>> decode_sections(std::string_view bytes) {
  try {
    return read_sections({bytes}, "").sections;
  } catch (const Error&) {
    return std::nullopt;
  }
}

SectionFile read_sections(const Bytes& file, const std::string& path) {
  SectionFile result{.format_version = static_cast<int>(checked_header(file.view, path).format_version)};
  std::string_view rest = file.view.substr(kBlock);
  while (!rest.empty()) {
    if (rest.size() % kBlock != 0) fail_as_damaged(path, "its sections are not aligned");
    const auto header = header_at<SectionHeader>(rest);
    rest.remove_prefix(kBlock);
    if (header.size > rest.size()) fail_as_damaged(path, "a section runs past its end");
    const std::string tag(header.tag.begin(), std::find(header.tag.begin(), header.tag.end(), '\0'));
    result.sections.push_back({tag, {rest.substr(0, header.size), file.owner}});
    rest.remove_prefix(header.size + padding_after(header.size));
  }
  return result;
}

}  // namespace outpace
