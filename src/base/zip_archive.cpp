#include "base/zip_archive.h"

#include <zip.h>

#include "base/error.h"
#include "base/tensor.h"

namespace outpace {
namespace {

void require_intact(bool holds) {
  if (!holds) fail(ErrorKind::bad_input, "the archive is damaged or cut short; copy it again");
}

}  // namespace

bool starts_as_zip_archive(std::string_view bytes) {
  return bytes.starts_with("PK\x03\x04") || bytes.starts_with("PK\x05\x06");
}

ZipArchive::ZipArchive(std::string_view bytes) : size_(bytes.size()) {
  zip_source_t* source = zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr);
  zip_t* archive = zip_open_from_source(source, ZIP_RDONLY, nullptr);
  if (archive == nullptr) zip_source_free(source);
  require_intact(archive != nullptr);
  archive_.reset(archive, zip_discard);
  for (int64_t index = 0; index < zip_get_num_entries(archive, 0); ++index) {
    const char* name = zip_get_name(archive, index, ZIP_FL_ENC_RAW);
    require_intact(name != nullptr);
    names_.emplace_back(name);
  }
}

Bytes ZipArchive::unpack(size_t index) const {
  constexpr uint64_t kBestDeflateRatio = 1032;
  zip_stat_t member;
  require_intact(zip_stat_index(archive_.get(), index, 0, &member) == 0);
  if (member.encryption_method != ZIP_EM_NONE ||
      (member.comp_method != ZIP_CM_STORE && member.comp_method != ZIP_CM_DEFLATE))
    fail(ErrorKind::bad_input, "'{}' is encrypted, or compressed other than by deflate; unpack it",
         names_[index]);
  // Memory is set aside by the size, so it is believed only as far as the archive could hold it.
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(archive_.get(), index, 0),
                                                                zip_fclose);
  require_intact(file && member.size / kBestDeflateRatio <= size_);
  // Asking for one byte more reaches the end, where libzip compares the checksum.
  const auto content =
      std::make_shared<const Tensor>(DType::u8, Shape{static_cast<int64_t>(member.size) + 1});
  require_intact(zip_fread(file.get(), content->bytes(), content->size()) == member.size &&
                 zip_fread(file.get(), content->bytes(), 1) == 0);
  return {content->content().substr(0, member.size), content};
}

}  // namespace outpace
