#include "base/zip_archive.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/tensor.h"

namespace outpace {
namespace {

constexpr std::string_view kMemberMark = "PK\x03\x04", kDirectoryMark = "PK\x01\x02", kEndMark = "PK\x05\x06",
                           kWideEndMark = "PK\x06\x07";
constexpr uint64_t kInWideField = 0xffffffff;
constexpr uint64_t kBestDeflateRatio = 1032;

void require_intact(bool holds) {
  if (!holds) fail(ErrorKind::bad_input, "the archive is damaged or cut short; copy it again");
}

std::string_view part_of(std::string_view bytes, uint64_t offset, uint64_t size = 0) {
  require_intact(offset <= bytes.size() && size <= bytes.size() - offset);
  return bytes.substr(offset, size);
}

uint64_t number_at(std::string_view bytes, uint64_t offset, size_t size) {
  uint64_t number = 0;
  std::memcpy(&number, part_of(bytes, offset, size).data(), size);
  return number;
}

std::string_view directory_of(std::string_view archive) {
  constexpr size_t kLocatorSize = 20;
  const size_t end = archive.rfind(kEndMark);
  require_intact(end != std::string_view::npos);
  if (end < kLocatorSize || !archive.substr(end - kLocatorSize).starts_with(kWideEndMark))
    return part_of(archive, number_at(archive, end + 16, 4), number_at(archive, end + 12, 4));
  const std::string_view wide = part_of(archive, number_at(archive, end - kLocatorSize + 8, 8), 56);
  return part_of(archive, number_at(wide, 48, 8), number_at(wide, 40, 8));
}

// The numbers that do not fit 32 bits, which ZIP64 puts among a member's extra fields.
std::string_view wide_numbers_in(std::string_view extra) {
  while (extra.size() >= 4) {
    const std::string_view content = part_of(extra, 4, number_at(extra, 2, 2));
    if (number_at(extra, 0, 2) == 1) return content;
    extra.remove_prefix(4 + content.size());
  }
  return {};
}

// Removes the member's entry from the front of the directory.
ZipMember take_member(std::string_view& directory, std::string_view archive) {
  const std::string_view entry = part_of(directory, 0, 46);
  require_intact(entry.starts_with(kDirectoryMark));
  const std::string_view name = part_of(directory, entry.size(), number_at(entry, 28, 2));
  const std::string_view extra = part_of(directory, entry.size() + name.size(), number_at(entry, 30, 2));
  const uint64_t entry_size = entry.size() + name.size() + extra.size() + number_at(entry, 32, 2);
  directory.remove_prefix(part_of(directory, 0, entry_size).size());

  const uint64_t method = number_at(entry, 10, 2);
  if ((number_at(entry, 8, 2) & 1) != 0 || (method != 0 && method != Z_DEFLATED))
    fail(ErrorKind::bad_input, "'{}' is encrypted, or compressed other than by deflate; unpack it", name);
  size_t widened = 0;
  const auto field = [&](size_t offset) {
    const uint64_t narrow = number_at(entry, offset, 4);
    return narrow == kInWideField ? number_at(wide_numbers_in(extra), 8 * widened++, 8) : narrow;
  };
  const uint64_t size = field(24);
  const uint64_t packed_size = field(20);
  const uint64_t start = field(42);
  const std::string_view header = part_of(archive, start, 30);
  const std::string_view packed = part_of(
      archive, start + header.size() + number_at(header, 26, 2) + number_at(header, 28, 2), packed_size);
  // Memory is set aside by the size, so it is believed only as far as the packed bytes could hold it.
  require_intact(header.starts_with(kMemberMark) && size <= packed_size * kBestDeflateRatio);
  return {name, packed, size, static_cast<uint32_t>(number_at(entry, 16, 4)), method == Z_DEFLATED};
}

Bytes inflated(const ZipMember& member) {
  constexpr uint64_t kLongestStep = 1 << 30;  // zlib counts in 32 bits
  const auto content = std::make_shared<const Tensor>(DType::u8, Shape{static_cast<int64_t>(member.size)});
  z_stream stream = {.next_in = reinterpret_cast<const Bytef*>(member.packed.data()),
                     .next_out = content->data<Bytef>()};
  int status = inflateInit2(&stream, -MAX_WBITS);
  while (status == Z_OK) {
    stream.avail_in = std::min(member.packed.size() - stream.total_in, kLongestStep);
    stream.avail_out = std::min(member.size - stream.total_out, kLongestStep);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  require_intact(status == Z_STREAM_END);
  return {{content->data<char>(), stream.total_out}, content};
}

}  // namespace

bool starts_as_zip_archive(std::string_view bytes) {
  return bytes.starts_with(kMemberMark) || bytes.starts_with(kEndMark);
}

std::vector<ZipMember> zip_members(std::string_view archive) {
  std::vector<ZipMember> members;
  uint64_t packed_bytes = 0;
  for (std::string_view directory = directory_of(archive); !directory.empty();) {
    packed_bytes += members.emplace_back(take_member(directory, archive)).packed.size();
    require_intact(packed_bytes <= archive.size());  // or else members overlap
  }
  return members;
}

Bytes unpack(const ZipMember& member) {
  Bytes content = member.is_deflated ? inflated(member) : Bytes{member.packed, nullptr};
  require_intact(crc32_z(0, reinterpret_cast<const Bytef*>(content.view.data()), content.view.size()) ==
                 member.checksum);
  return content;
}

}  // namespace outpace
