#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "base/files.h"

// ZIP archives in memory, as Python and PyTorch write them. Damage fails with ErrorKind::bad_input.
// Debian 12's minizip cannot read a member above 2 GiB, and libzip would put OpenSSL into the wheel.
namespace outpace {

// It points into the archive.
struct ZipMember {
  std::string_view name, packed;
  uint64_t size = 0;
  uint32_t checksum = 0;
  bool is_deflated = false;
};

bool starts_as_zip_archive(std::string_view bytes);
std::vector<ZipMember> zip_members(std::string_view archive);
Bytes unpack(const ZipMember& member);  // a view of the archive, unless it is deflated

}  // namespace outpace
