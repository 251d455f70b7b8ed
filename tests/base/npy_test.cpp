#include "base/npy.h"

#include "base/files.h"
#include "base/helpers.h"

namespace outpace::basic_testing {
namespace {

Tensor read_made_npy(char version, const std::string& header, const std::string& elements) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return parse_npy("\x93NUMPY" + std::string{version, 0} + length + header + elements);
}

TEST(Npy, EveryTypeAndRankSurvives) {
  const ScratchFolder folder;
  for (int type = 0; type <= static_cast<int>(DType::boolean); ++type) {
    for (const Shape& shape : {Shape{}, Shape{5}, Shape{2, 0}, Shape{2, 3, 4}}) {
      const Tensor written = counting(static_cast<DType>(type), shape);
      write_npy(folder / "x.npy", written);
      const Tensor read = parse_npy(map_file(folder / "x.npy").view);
      EXPECT_EQ(read.dtype(), written.dtype() == DType::bf16 ? DType::f32 : written.dtype());
      EXPECT_EQ(read.shape(), shape);
      EXPECT_EQ(reals_of(read), reals_of(written));
      EXPECT_EQ((map_file(folder / "x.npy").view.size() - read.byte_size()) % 64, 0);
    }
  }
}

TEST(Npy, ReadsFortranOrderInEveryFormat) {
  for (const char version : {1, 2, 3}) {
    const Tensor read = read_made_npy(version, "{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3), }\n",
                                      {1, 4, 2, 5, 3, 6});
    EXPECT_EQ(read.shape(), (Shape{2, 3}));
    EXPECT_EQ(reals_of(read), (Reals{1, 2, 3, 4, 5, 6}));
  }
}

TEST(Npy, ReadsBigEndianWithKeysInAnyOrder) {
  const Tensor read =
      read_made_npy(1, R"({"shape":(2L,),"fortran_order":False,"descr":">i2"})", {1, 2, 0, 3});
  EXPECT_EQ(reals_of(read), (Reals{258, 3}));
}

TEST(Npy, SaysWhatIsWrongWithAHeader) {
  const auto rejects = [](const std::string& type, const std::string& shape, std::string_view words) {
    const std::string header = "{'descr': " + type + ", 'fortran_order': False, 'shape': " + shape + "}";
    return fails_with(ErrorKind::bad_input, words, [&] { read_made_npy(1, header, "abcd"); });
  };
  EXPECT_TRUE(rejects("'<c8'", "(1,)", "of type 'c8'"));
  EXPECT_TRUE(rejects("[('a', '<f4')]", "(1,)", "records"));
  EXPECT_TRUE(rejects("'<f4'", "(1, x)", "malformed"));
  EXPECT_TRUE(rejects("'<f4'", "(-1,)", "malformed"));
  EXPECT_TRUE(rejects("'<f4'", "(1000000000000,)", "cut short"));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, "format 4", [] { read_made_npy(4, "", ""); }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, "no 'descr'", [] { read_made_npy(1, "{}", ""); }));
}

TEST(Npy, RejectsEveryTruncation) {
  const ScratchFolder folder;
  write_npy(folder / "whole.npy", counting(DType::f32, {3}));
  const Bytes whole = map_file(folder / "whole.npy");
  for (size_t length = 0; length < whole.view.size(); ++length) {
    EXPECT_TRUE(fails_with(ErrorKind::bad_input, length < 6 ? "not in NumPy's" : "cut short",
                           [&] { parse_npy(whole.view.substr(0, length)); }));
  }
}

}  // namespace
}  // namespace outpace::basic_testing
