#include "cli/cli_test.h"

namespace outpace::examples {
namespace {

TEST_F(Cli, RefusesFilesThatAreNotModels) {
  write_file(path("notes.onnx"), {"These are notes about a model.\n"});
  write_file(path("cut.onnx"), {content_of(path("conv.onnx")).substr(0, 500)});
  EXPECT_TRUE(fails(2, "build notes.onnx -o out.engine", {"notes.onnx", "ONNX"}));
  EXPECT_TRUE(fails(2, "inspect cut.onnx", {"cut.onnx"}));
  EXPECT_TRUE(fails(2, "bench absent.onnx", {"absent.onnx", "No such file"}));
  EXPECT_TRUE(fails(2, "verify .", {"no model.onnx"}));
}

TEST_F(Cli, RefusesADamagedEngine) {
  ASSERT_TRUE(prints("build conv.onnx -o conv.engine --no-tune"));
  std::string bytes = content_of(path("conv.engine"));
  bytes[bytes.size() / 2] ^= 1;
  write_file(path("conv.engine"), {bytes});
  EXPECT_TRUE(fails(2, "bench conv.engine", {"damaged", "checksum", "rebuild"}));
}

TEST_F(Cli, RefusesAWrongShapeTypeOrName) {
  write_npy(path("nhwc.npy"), wave({1, 8, 8, 3}));
  write_npy(path("bytes.npy"), Tensor::zeros(DType::u8, {1, 3, 8, 8}));
  EXPECT_TRUE(fails(2, "run conv.onnx --input nhwc.npy --output out",
                    {"'image'", "1x8x8x3", "[1, 3, 8, 8]", "NHWC"}));
  EXPECT_TRUE(fails(2, "run conv.onnx --input bytes.npy --output out", {"uint8", "float32"}));
  EXPECT_TRUE(fails(2, "run conv.onnx --input imgae=image.npy --output out", {"Did you mean 'image'?"}));
  EXPECT_TRUE(fails(2, "run conv.onnx --output out", {"'image' is missing"}));
  EXPECT_TRUE(fails(2, "run conv.onnx --input absent.npy --output out", {"absent.npy"}));
  EXPECT_TRUE(fails(2, "bench affine.onnx --shape x:2x4", {"2x4", "[batch, 3]"}));
  EXPECT_TRUE(fails(2, "bench affine.onnx", {"--shape x:1x3"}));
  EXPECT_FALSE(std::filesystem::exists(path("out")));
}

TEST_F(Cli, RefusesBadUsage) {
  EXPECT_TRUE(fails(2, "", {"build", "verify"}));
  EXPECT_TRUE(fails(2, "bnech conv.onnx", {"Did you mean 'bench'?"}));
  EXPECT_TRUE(fails(2, "bench conv.onnx --precison fp16", {"Did you mean '--precision'?"}));
  EXPECT_TRUE(fails(2, "build conv.onnx", {"--output", "outpace build --help"}));
  EXPECT_TRUE(fails(2, "bench conv.onnx --precision int4", {"fp32, tf32, fp16, bf16"}));
  EXPECT_TRUE(fails(2, "bench conv.onnx --device tpu", {"cuda:N"}));
  EXPECT_TRUE(fails(2, "bench conv.onnx --threads -1", {"--threads"}));
  EXPECT_TRUE(fails(2, "bench conv.onnx --duration soon", {"--duration"}));
  EXPECT_TRUE(fails(2, "bench conv.onnx --disable wgmma,nothing", {"'nothing'", "epilogues"}));
  EXPECT_TRUE(fails(2, "inspect conv.onnx --plan --target h1000", {"Did you mean 'h100'?"}));
  EXPECT_TRUE(fails(2, "build conv.onnx -o absent/conv.engine", {"no folder"}));
  EXPECT_TRUE(fails(2, "build conv.onnx -o ./conv.onnx", {"would destroy the input"}));
}

TEST_F(Cli, ListsAllUnsupportedNodesBeforeLookingForTheGpu) {
  onnx::write_model(unsupported_model(4), path("odd.onnx"));
  EXPECT_TRUE(fails(2, "build odd.onnx -o odd.engine --device cuda:999", {"Frobnicate", "Twiddle"}));
  EXPECT_TRUE(prints("inspect odd.onnx", {"Unsupported nodes", "Frobnicate", "Twiddle"}));
}

TEST_F(Cli, AMissingGpuIsADeviceFault) {
  EXPECT_TRUE(fails(3, "bench conv.onnx --device cuda:999", {"--device"}));
}

TEST_F(Cli, TooLittleMemoryIsADeviceFault) {
  // More bytes than a process has addresses, so that overcommitting cannot grant them.
  EXPECT_TRUE(fails(3, "bench affine.onnx --shape x:20000000000000x3 --no-tune", {"memory", "smaller"}));
}

TEST_F(Cli, AFailedBuildLeavesNoFileAndHarmsNone) {
  onnx::write_model(unsupported_model(4), path("odd.onnx"));
  std::filesystem::create_directory(path("out"));
  ASSERT_TRUE(prints("build affine.onnx -o out/kept.engine"));
  const std::string before = content_of(path("out/kept.engine"));
  const std::string small_disk = "trap '' XFSZ; ulimit -f 2;";
  for (const std::string name : {"out/kept.engine", "out/new.engine"}) {
    EXPECT_TRUE(fails(2, "build odd.onnx -o " + name, {"unsupported"}));
    EXPECT_TRUE(fails(3, "build conv.onnx --no-tune -o " + name, {"cannot write", name}, small_disk));
  }
  EXPECT_EQ(content_of(path("out/kept.engine")), before);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(path("out")), {}), 1);
}

}  // namespace
}  // namespace outpace::examples
