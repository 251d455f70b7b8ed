#include "engine/options.h"

#include "base/spelling.h"
#include "engine/examples.h"
#include "engine/pipeline.h"

namespace outpace::examples {
namespace {

TEST(Options, DevicesAndPrecisionsTakeAnyCase) {
  EXPECT_EQ(parse_device("CPU").kind, DeviceKind::cpu);
  EXPECT_EQ(parse_device("auto").kind, DeviceKind::automatic);
  EXPECT_EQ(parse_device("Cuda:3").ordinal, 3);
  EngineOptions options;
  set_precision("INT8", options);
  EXPECT_EQ(options.quantization, Quantization::int8);
  set_precision("BF16", options);
  EXPECT_TRUE(options.precision == Precision::bf16 && !options.quantization);
  for (const char* text : {"gpu", "cuda:", "cuda:-1", "cuda:1x", "cuda:99999999999"}) {
    EXPECT_TRUE(refuses([&] { parse_device(text); }, ErrorKind::bad_input, {text, "cuda:N"}));
  }
  EXPECT_TRUE(
      refuses([&] { set_precision("f16", options); }, ErrorKind::bad_input, {"Did you mean 'fp16'?"}));
}

TEST(Options, ShapesHaveSeveralSpellings) {
  for (const char* text : {"1x3x0", "1X3X0", "1,3,0", "[1, 3, 0]", " (1, 3, 0) "}) {
    EXPECT_EQ(parse_shape(text), (Shape{1, 3, 0})) << text;
  }
  EXPECT_EQ(parse_shape("scalar"), Shape());
  for (const char* text : {"", "1x", "x1", "1x-1", "Nx3", "1.5", "[1", "99999999999999999999"}) {
    EXPECT_TRUE(refuses([&] { parse_shape(text); }, ErrorKind::bad_input, {"1x3x224x224"})) << text;
  }
}

TEST(Options, RepeatedNamesMakeSetsOfShapes) {
  const std::vector<InputShapes> expected = {{{"ids:0", {1, 8}}, {"scale", {1}}},
                                             {{"ids:0", {4, 8}}, {"scale", {1}}}};
  EXPECT_EQ(parse_shape_sets({"ids:0:1x8", "scale:1", "ids:0:4x8"}), expected);
  EXPECT_TRUE(refuses(
      [] {
        parse_shape_sets({"a:1", "a:2", "a:3", "b:1", "b:2"});
      },
      ErrorKind::bad_input, {"'b'"}));
}

TEST(Options, OnlyANearNameIsSuggested) {
  EXPECT_EQ(suggest_among("imgae", {"mask", "image"}), "Did you mean 'image'? The choices are: mask, image.");
  EXPECT_EQ(suggest_among("pixels", {"mask", "image"}), "The choices are: mask, image.");
}

TEST(Options, UnknownOptimizationsAreRefusedWithTheList) {
  EXPECT_TRUE(refuses([] { check_optimization_names({"epilogue"}); }, ErrorKind::bad_input,
                      {"Did you mean 'epilogues'?", "in-place-concat", "wgmma", rewrite_names().front()}));
  EXPECT_EQ(disabled_in(Switch::Stage::backend, {"epilogues", "split-k", rewrite_names().front()}),
            std::set<std::string>{"split-k"});
}

}  // namespace
}  // namespace outpace::examples
