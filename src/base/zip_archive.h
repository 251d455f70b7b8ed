#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/files.h"

struct zip;

namespace outpace {

bool starts_as_zip_archive(std::string_view bytes);

// A ZIP archive in memory, which must outlive it. Damage fails with ErrorKind::bad_input.
class ZipArchive {
 public:
  explicit ZipArchive(std::string_view bytes);

  const std::vector<std::string>& names() const { return names_; }
  Bytes unpack(size_t index) const;

 private:
  size_t size_;
  std::shared_ptr<::zip> archive_;
  std::vector<std::string> names_;
};

}  // namespace outpace
