// An engine file is read and run, and its blobs are decoded. Its checksums are mended first, since no
// mutation would get past them. The layout is that of docs/engine-file.md.

#include <xxhash.h>

#include <cstring>

#include "cuda/runtime/compiled_blob.h"
#include "fuzz/model_target.h"
#include "fuzz/targets.h"
#include "report/model_summary.h"

namespace outpace::fuzz {
namespace {

constexpr size_t kBlock = 64, kFileSizeOffset = 16, kChecksumOffset = 24, kSectionSizeOffset = 56;

void put_word(std::string& bytes, size_t offset, uint64_t word) {
  std::memcpy(&bytes[offset], &word, sizeof word);
}

Bytes with_checksum_mended(std::string_view input) {
  std::string file(input);
  if (file.size() >= kBlock) {
    put_word(file, kFileSizeOffset, file.size());
    put_word(file, kChecksumOffset, XXH3_64bits(file.data() + kBlock, file.size() - kBlock));
  }
  return exact_copy(file);
}

void decode_mended_blob(std::string_view input) {
  const std::optional<cuda::CompiledBlob> decoded = cuda::decode_blob(with_checksum_mended(input).view);
  expect(!decoded || cuda::decode_blob(cuda::encode_blob(*decoded)) == decoded,
         "a blob survives being saved");
}

std::vector<Section> sections_of(std::string_view input) {
  std::vector<Section> sections;
  outcome_of([&] { sections = read_sections(with_checksum_mended(input), "").sections; });
  return sections;
}

}  // namespace

void take_engine(std::string_view input) {
  const ModelFile model = read_model_bytes(with_checksum_mended(input), "");
  if (!model.saved) return;
  for (const SavedPrograms& program : model.saved->programs) {
    for (const Bytes& blob : program.blobs) decode_mended_blob(blob.view);
  }
  describe_model(model);
  for (const SavedPrograms& program : model.saved->programs) run_if_tiny(model, program.shapes);
}

// Changes one section, or the list of them, and lays the file out again.
std::string mutate_engine(std::string_view input, std::string_view other, Choices& choose) {
  std::vector<Section> sections = sections_of(input);
  if (sections.empty() || choose.one_in(8)) return choose.bytes_near(input);
  if (const std::vector<Section> offered = sections_of(other); !offered.empty()) {
    choose.edit(sections, choose.among(offered));
  } else {
    Bytes& content = choose.among(sections).content;
    content = Bytes::from(choose.bytes_near(content.view));
  }
  std::string file(input.substr(0, kBlock));
  for (const auto& [tag, content] : sections) {
    const size_t start = file.size();
    file.append(tag).resize(start + kBlock);
    put_word(file, start + kSectionSizeOffset, content.view.size());
    file.append(content.view).resize((start + 2 * kBlock + content.view.size() - 1) / kBlock * kBlock);
  }
  return file;
}

}  // namespace outpace::fuzz
