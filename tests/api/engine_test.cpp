#include "api_test.h"

namespace api_test {

INSTANTIATE_TEST_SUITE_P(Devices, Api, testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

TEST_P(Api, DescribesItsPorts) {
  const api::Engine engine = affine();
  ASSERT_EQ(outpace_engine_input_count(engine.get()), 1);
  const outpace_port port = engine.inputs().at(0);
  EXPECT_STREQ(port.name, "x");
  EXPECT_EQ(port.type, OUTPACE_FLOAT32);
  EXPECT_EQ(std::vector(port.shape, port.shape + port.rank), (std::vector<int64_t>{-1, 3}));
  EXPECT_STREQ(port.symbols[0], "batch");
  EXPECT_STREQ(engine.outputs().at(0).name, "y");
  EXPECT_EQ(engine.device(), on_gpu() ? "cuda:0" : "cpu");
}

TEST_P(Api, SavesAndLoadsFromAFileOrFromMemory) {
  options.shape("", {1, 3});
  affine().save(path("engine"));
  for (const api::Engine& engine : {api::Engine::from_file(path("engine")),
                                    api::Engine::from_memory(examples::content_of(path("engine")))}) {
    EXPECT_EQ(floats_of(api::Context(engine).run({rows_of({1, 1, 1})})[0]), (Floats{2, 3, 4}));
    EXPECT_EQ(engine.counter(OUTPACE_PLANS_BUILT), 1);
    EXPECT_EQ(engine.counter(OUTPACE_KERNELS_COMPILED), 0);
  }
}

TEST_P(Api, RefitsAnEngineThatWentThroughMemory) {
  outpace::onnx::Source source = examples::affine_model();
  source.metadata = {{"author", "a test"}};
  const api::Engine engine = api::Engine::from_memory(compile(source).to_bytes(), options);
  ASSERT_EQ(engine.metadata().count, 1);
  EXPECT_STREQ(engine.metadata().values[0], "a test");

  const std::string name = source.graph.initializers.at(0).name;
  const Floats gains = {4, 5, 6};
  const api::Engine refitted =
      engine.refit(api::Options().initializer(name, {gains.data(), OUTPACE_FLOAT32, {3}}));
  EXPECT_EQ(floats_of(api::Context(refitted).run({rows_of({1, 1, 1})})[0]), (Floats{5, 6, 7}));
  EXPECT_EQ(floats_of(api::Context(engine).run({rows_of({1, 1, 1})})[0]), (Floats{2, 3, 4}));
  EXPECT_TRUE(fails(
      [&] {
        engine.refit(api::Options().initializer(name, {gains.data(), OUTPACE_FLOAT32, {2}}));
      },
      OUTPACE_BAD_INPUT, name));
}

TEST_P(Api, CancelsABuildAtEachOfItsReports) {
  int reports = 0, allowed = INT32_MAX;
  options.progress([&](std::string_view, int, int) { return ++reports <= allowed; });
  compile(examples::conv_model());
  ASSERT_GT(reports, 3);
  for (allowed = reports - 1; allowed >= 0; --allowed) {
    reports = 0;
    EXPECT_TRUE(fails([&] { compile(examples::conv_model()); }, OUTPACE_CANCELLED, "cancelled"));
    EXPECT_EQ(reports, allowed + 1);
  }
}

TEST_P(Api, GivesEachKindOfFailureItsStatus) {
  EXPECT_TRUE(fails([&] { compile(examples::unsupported_model(2)); }, OUTPACE_UNSUPPORTED, "Frobnicate"));
  EXPECT_TRUE(fails([&] { api::Engine::from_memory("\xff"); }, OUTPACE_INVALID_MODEL, "the data"));
  EXPECT_TRUE(fails([&] { api::Engine::from_file(path("missing")); }, OUTPACE_BAD_INPUT, "missing"));
  EXPECT_TRUE(fails([&] { options.shape("x", {1, 3}, 1); }, OUTPACE_BAD_INPUT, "before set 0"));
  EXPECT_EQ(outpace_check_device("cuda:99"), OUTPACE_DEVICE_ERROR);
}

TEST(CApi, RefusesNullPointers) {
  outpace_engine* engine = reinterpret_cast<outpace_engine*>(&engine);
  EXPECT_EQ(outpace_engine_from_file(nullptr, nullptr, &engine), OUTPACE_BAD_INPUT);
  EXPECT_STREQ(outpace_last_error(), "the path is NULL");
  EXPECT_EQ(engine, nullptr);
  EXPECT_EQ(outpace_options_create(nullptr), OUTPACE_BAD_INPUT);
  EXPECT_EQ(outpace_options_set_threads(nullptr, 1), OUTPACE_BAD_INPUT);
  EXPECT_EQ(outpace_context_run(nullptr, nullptr, 0, nullptr, 0), OUTPACE_BAD_INPUT);
  EXPECT_EQ(outpace_engine_input(nullptr, 0), nullptr);
  outpace_engine_destroy(nullptr);
  outpace_buffer_destroy(nullptr);
}

}  // namespace api_test
