#include "cuda/runtime/compiled_blob.h"

#include <gtest/gtest.h>
#include <xxhash.h>

#include <cstring>

namespace outpace::cuda {
namespace {

CompiledBlob sample_blob() {
  return {"Some GPU (sm_90a, 132 multiprocessors)",
          {{"first", "wgmma 128x128"}, {"second", ""}},
          {{"kernel", std::string("\x7f\0\xff binary", 10)}}};
}

TEST(CompiledBlob, SurvivesARoundTrip) {
  EXPECT_EQ(decode_blob(encode_blob(sample_blob())), sample_blob());
  EXPECT_EQ(decode_blob(encode_blob({})), CompiledBlob{});
}

TEST(CompiledBlob, NoticesEveryFlippedByteAndTruncation) {
  const std::string whole = encode_blob(sample_blob());
  for (size_t index = 0; index < whole.size(); ++index) {
    std::string flipped = whole;
    flipped[index] ^= 1;
    EXPECT_FALSE(decode_blob(flipped)) << index;
    EXPECT_FALSE(decode_blob(whole.substr(0, index))) << index;
  }
  EXPECT_FALSE(decode_blob(whole + "x"));
}

TEST(CompiledBlob, RejectsLengthsBeyondItsEndEvenWithAGoodChecksum) {
  const std::string whole = encode_blob(sample_blob());
  constexpr size_t kHeader = 64;
  const auto with_good_checksum = [&](std::string bytes) {
    const uint64_t fields[] = {bytes.size(), XXH3_64bits(bytes.data() + kHeader, bytes.size() - kHeader)};
    std::memcpy(&bytes[16], fields, sizeof fields);
    return bytes;
  };
  ASSERT_TRUE(decode_blob(with_good_checksum(whole)));
  for (size_t size = kHeader; size < whole.size(); ++size)
    EXPECT_NE(decode_blob(with_good_checksum(whole.substr(0, size))), sample_blob()) << size;
  EXPECT_FALSE(decode_blob(with_good_checksum(whole.substr(0, kHeader) + std::string(kHeader, '\xff'))));
}

}  // namespace
}  // namespace outpace::cuda
