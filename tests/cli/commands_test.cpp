#include <nlohmann/json.hpp>

#include "cli/cli_test.h"
#include "engine/execution_context.h"

namespace outpace::examples {
namespace {

nlohmann::json json_in(const std::string& path) { return nlohmann::json::parse(content_of(path)); }

// A test folder for affine_model() with two batch sizes. `error` is added to the second's expected output.
void write_affine_folder(const std::string& folder, double error = 0, const std::string& input = "x",
                         const std::string& output = "y") {
  const auto write_set = [&](int number, const Tensor& x, const Tensor& y) {
    const std::string set = fmt::format("{}/test_data_set_{}", folder, number);
    std::filesystem::create_directories(set);
    onnx::write_tensor(set + "/input_0.pb", input, x);
    onnx::write_tensor(set + "/output_0.pb", output, y);
  };
  write_set(2, Tensor::zeros(DType::f32, {2, 3}), Tensor::of(DType::f32, {2, 3}, {1, 1, 1, 1, 1, 1}));
  write_set(10, Tensor::of(DType::f32, {1, 3}, {-1, 1, 1}), Tensor::of(DType::f32, {1, 3}, {error, 3, 4}));
  onnx::write_model(affine_model(input, output), folder + "/model.onnx");
}

TEST_F(Cli, ASavedEngineGivesTheSameBitsInANewProcess) {
  const auto engine = std::make_shared<const Engine>(ModelFile{conv_model()}, EngineOptions());
  const std::vector<NamedTensor> expected = ExecutionContext(engine).run({{"", read_npy(path("image.npy"))}});
  engine->save(path("conv.engine"));

  ASSERT_TRUE(
      prints("run conv.engine --input image.npy --output out/nested --no-cache", {"features", "pooled"}));
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_EQ(bits_of(read_npy(path(fmt::format("out/nested/output_{}.npy", i)))),
              bits_of(expected[i].tensor));
  }
  ASSERT_TRUE(prints("bench conv.engine --duration 0 --no-cache --json times.json"));
  const nlohmann::json times = json_in(path("times.json"));
  EXPECT_EQ(times["kernels_compiled"], 0);
  EXPECT_EQ(times["steps_tuned"], 0);
  EXPECT_TRUE(times["notes"].empty());
}

TEST_F(Cli, BuildsInspectsAndVerifiesAnEngineWithSeveralShapes) {
  ASSERT_TRUE(prints("build --shape x:1x3 --shape 'x:[4, 3]' affine.onnx -o a.engine --precision FP32"));
  EXPECT_TRUE(
      prints("inspect a.engine", {"format version  2", "fp32", "x:1x3", "x:4x3", "[batch, 3]", "Mul"}));
  EXPECT_TRUE(prints("verify a.engine", {"PASS", "generated 1x3", "generated 4x3"}));
  EXPECT_TRUE(prints("bench a.engine --shape 7x3 --duration 0", {"x float32 7x3"}));
}

TEST_F(Cli, RunTakesNamesThatHoldSeparators) {
  onnx::write_model(affine_model("a=b:0"), path("named.onnx"));
  onnx::write_tensor(path("x=1.pb"), "another name", Tensor::of(DType::f64, {1, 3}, {1, 1, 1}));
  for (const std::string input : {"a=b:0=x=1.pb", "x=1.pb"}) {
    ASSERT_TRUE(prints("run named.onnx --output out --input " + input));
    EXPECT_EQ(bits_of(read_npy(path("out/output_0.npy"))),
              bits_of(Tensor::of(DType::f32, {1, 3}, {2, 3, 4})));
    std::filesystem::remove_all(path("out"));
  }
}

TEST_F(Cli, VerifyCarriesOnAfterAFailedFolder) {
  write_affine_folder(path("right"));
  write_affine_folder(path("wrong"), 0.5);
  EXPECT_TRUE(prints("verify right", {"PASS right", "test_data_set_10"}));
  EXPECT_TRUE(prints("verify wrong --tolerance 0.2"));
  EXPECT_EQ(outpace("verify wrong right").status, 1);

  const Outcome outcome = outpace("verify absent wrong right --json checks.json");
  EXPECT_EQ(outcome.status, 2);
  EXPECT_TRUE(mentions(outcome.out, {"FAIL absent", "FAIL wrong", "PASS right", "1 of 3 passed"}));
  const nlohmann::json models = json_in(path("checks.json"))["models"];
  EXPECT_TRUE(mentions(models[0]["error"], {"absent"}));
  EXPECT_EQ(models[1]["data_sets"][0]["passed"], true);
  const double error = models[1]["data_sets"][1]["outputs"][0]["relative_l2_error"];
  EXPECT_DOUBLE_EQ(error, 0.5 / std::sqrt(25.25));
  EXPECT_EQ(models[2]["passed"], true);
}

TEST_F(Cli, BenchReportsEveryField) {
  ASSERT_TRUE(prints("bench conv.onnx --duration 0.02 --steps --json times.json", {"compute", "TFLOP/s"}));
  const nlohmann::json times = json_in(path("times.json"));
  for (const char* phase :
       {"compute_ms", "copy_in_ms", "copy_out_ms", "enqueue_ms", "latency_ms", "pipelined_ms"}) {
    const nlohmann::json& spread = times.at(phase);
    const std::vector<double> ascending = {spread.at("min"), spread.at("median"), spread.at("p90"),
                                           spread.at("p99"), spread.at("max")};
    EXPECT_TRUE(std::is_sorted(ascending.begin(), ascending.end())) << phase;
    EXPECT_GT(spread.at("samples"), 0);
  }
  for (const char* field : {"first_call_ms", "throughput_qps", "launches", "flops", "build_s", "weight_bytes",
                            "peak_host_bytes"}) {
    EXPECT_GT(times.at(field), 0) << field;
  }
  EXPECT_GE(times.at("arena_bytes"), times.at("peak_live_bytes"));
  const nlohmann::json& steps = times.at("steps");
  EXPECT_EQ(
      std::count_if(steps.begin(), steps.end(), [](const auto& step) { return step.at("kind") == "conv"; }),
      1);
}

TEST_F(Cli, BenchChecksATestFolder) {
  write_affine_folder(path("data"), 0.5);
  ASSERT_TRUE(prints("bench data --duration 0 --json times.json", {"x float32 2x3"}));
  EXPECT_EQ(json_in(path("times.json"))["outputs"][0]["relative_l2_error"], 0);
  std::filesystem::remove_all(path("data/test_data_set_2"));
  EXPECT_EQ(outpace("bench data --duration 0 --json times.json").status, 1);
  EXPECT_EQ(json_in(path("times.json"))["outputs"][0]["passed"], false);
}

TEST_F(Cli, OddNamesStayText) {
  const std::string odd = "\"}, </script> */ {0} %s \\ é\n\x1b[2J";
  write_affine_folder(path("odd"), 0, odd, "not UTF-8: \xff");
  const Outcome outcome = outpace("bench odd --duration 0 --steps --json times.json");
  ASSERT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_EQ((outcome.out + outcome.err).find('\x1b'), std::string::npos);
  EXPECT_EQ(json_in(path("times.json"))["inputs"][0]["name"], odd);
  ASSERT_TRUE(prints("verify odd --json checks.json"));
  EXPECT_EQ(json_in(path("checks.json"))["models"][0]["data_sets"][0]["outputs"][0]["name"],
            "not UTF-8: \uFFFD");
}

TEST_F(Cli, InspectPlansForAnH100WithoutOne) {
  EXPECT_TRUE(
      prints("inspect conv.onnx", {"ai.onnx 21", "image", "[1, 3, 8, 8]", "432 elements", "Every node"}));
  EXPECT_TRUE(prints("inspect conv.onnx --graph --target h100", {"conv"}));
  EXPECT_TRUE(prints("inspect conv.onnx --plan --target H100 --precision fp16", {"steps: ", "1 conv"}));
}

TEST_F(Cli, TheDemoVerifiesAndSavesItsNetwork) {
  EXPECT_TRUE(prints("demo -o demo.onnx", {"PASS", "throughput"}));
  EXPECT_TRUE(prints("inspect demo.onnx", {"ReduceSum", "BatchNormalization"}));
}

TEST_F(Cli, DescribesItselfAndItsEnvironment) {
  EXPECT_TRUE(prints("env", {"cuDNN", "Cache folder\n  cache"}));
  EXPECT_TRUE(prints("--version", {"outpace "}));
  for (const std::string command : {"build", "run", "verify", "bench", "inspect", "env", "demo"}) {
    EXPECT_TRUE(prints("--help", {command}));
    EXPECT_TRUE(prints(command + " --help", {"Examples:\n  outpace " + command}));
  }
}

}  // namespace
}  // namespace outpace::examples
