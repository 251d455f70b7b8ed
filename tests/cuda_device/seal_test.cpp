#include "cuda/runtime/compiled_blob.h"

#include <gtest/gtest.h>

#include "base/hash.h"

namespace outpace::cuda {
namespace {

Seal sample_seal() {
  return {"Some GPU (sm_90a, 132 multiprocessors)",
          {{"first", "wgmma 128x128"}, {"second", ""}},
          {{"kernel", std::string("\x7f\0\xff binary", 10)}}};
}

TEST(Seal, SurvivesARoundTrip) {
  EXPECT_EQ(decode_seal(encode_seal(sample_seal())), sample_seal());
  EXPECT_EQ(decode_seal(encode_seal({})), Seal{});
}

TEST(Seal, NoticesEveryFlippedByteAndTruncation) {
  const std::string whole = encode_seal(sample_seal());
  for (size_t index = 0; index < whole.size(); ++index) {
    std::string flipped = whole;
    flipped[index] ^= 1;
    EXPECT_FALSE(decode_seal(flipped)) << index;
    EXPECT_FALSE(decode_seal(whole.substr(0, index))) << index;
  }
  EXPECT_FALSE(decode_seal(whole + "x"));
}

TEST(Seal, RejectsLengthsBeyondItsEndEvenWithAGoodChecksum) {
  const std::string whole = encode_seal(sample_seal());
  const std::string magic = whole.substr(0, whole.find('\n') + 1);
  const std::string body = whole.substr(magic.size() + digest("").size());
  const auto sealed = [&](const std::string& bytes) { return magic + digest(bytes) + bytes; };
  ASSERT_TRUE(decode_seal(sealed(body)));
  for (size_t size = 0; size < body.size(); ++size)
    EXPECT_FALSE(decode_seal(sealed(body.substr(0, size)))) << size;
  EXPECT_FALSE(decode_seal(sealed(std::string(24, '\xff'))));
}

}  // namespace
}  // namespace outpace::cuda
