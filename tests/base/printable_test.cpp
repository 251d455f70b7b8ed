#include "base/printable.h"

#include <gtest/gtest.h>

#include <random>

namespace outpace::basic_testing {
namespace {

TEST(Printable, EscapesWhatATerminalActsOn) {
  EXPECT_EQ(printable("a\n\t\x1b[m\x7f"), R"(a\n\x09\x1b[m\x7f)");
  // C1's control sequence introducer, a right-to-left override and an isolate
  EXPECT_EQ(printable("\xc2\x9b\xe2\x80\xae\xe2\x81\xa6"), R"(\u009b\u202e\u2066)");
  EXPECT_EQ(printable_lines("a\r\nb"), "a\\x0d\nb");
  EXPECT_EQ(printable("é 模型 🙂 a\\b"), "é 模型 🙂 a\\b");
}

TEST(Printable, EscapesInvalidUtf8) {
  // A lone continuation, an overlong line end, a surrogate, and a character that is cut short
  EXPECT_EQ(printable("\x9b \xc0\x8a \xed\xa0\x80 \xe2\x80"), R"(\x9b \xc0\x8a \xed\xa0\x80 \xe2\x80)");
}

TEST(Printable, ChangesNothingTheSecondTime) {
  std::mt19937 random;
  for (int round = 0; round < 1000; ++round) {
    std::string text(8, ' ');
    for (char& byte : text) byte = static_cast<char>(random());
    EXPECT_EQ(printable(printable(text)), printable(text));
  }
}

}  // namespace
}  // namespace outpace::basic_testing
