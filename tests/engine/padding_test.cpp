#include "base/compare.h"
#include "engine/execution_context.h"
#include "engine/varying_models.h"
#include "onnx/import/importer.h"
#include "reference/evaluator.h"
#include "support/random_graphs.h"

namespace outpace::examples {
namespace {

class Padding : public ::testing::TestWithParam<std::tuple<DeviceKind, int>> {
 protected:
  static constexpr int kShares = 4;

  void SetUp() override {
    try {
      std::vector<std::string> notes;
      open_device({device()}, 1, notes);
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static DeviceKind device() { return std::get<0>(GetParam()); }

  static std::shared_ptr<const Engine> engine_of(const onnx::Source& source) {
    return std::make_shared<const Engine>(
        ModelFile{source}, EngineOptions{.device = {device()},
                                         .threads = 1,
                                         .precision = Precision::fp32,
                                         .cache = DiskCache(::testing::TempDir() + "outpace-kernels"),
                                         .poisons_padding = true});
  }

  // From and to the device's memory, which takes other copies than host tensors do.
  static std::vector<Tensor> enqueued(const Engine& engine, const std::vector<Tensor>& inputs) {
    SegmentRunner runner(engine, {}, nullptr, Draws::anew);
    Queue& queue = runner.own_queue();
    std::vector<DeviceTensor> resident(inputs.size());
    for (size_t port = 0; port < inputs.size(); ++port)
      resident[port] = runner.to_device(inputs[port], queue);
    std::vector<Tensor> outputs;
    for (const DeviceTensor& output : runner.enqueue(resident, engine.signature().shapes_of(inputs), queue))
      outputs.push_back(runner.to_host(output, queue));
    queue.finish();
    return outputs;
  }

  // Returns whether the model takes the inputs.
  static bool expect_as_reference(const std::shared_ptr<const Engine>& engine, ExecutionContext& context,
                                  const std::vector<Tensor>& inputs, bool enqueues) {
    const auto run = [&] { return context.run({{"x", inputs[0]}, {"y", inputs[1]}}); };
    std::vector<Tensor> expected;
    try {
      expected = evaluate(onnx::import_for_inputs(engine->source(), inputs, evaluate), inputs);
    } catch (const Error& error) {
      EXPECT_TRUE(refuses(run, error.kind(), {error.what()}));
      return false;
    }
    std::vector<Tensor> actual = enqueues ? enqueued(*engine, inputs) : std::vector<Tensor>();
    if (!enqueues) {
      for (const NamedTensor& output : run()) actual.push_back(output.tensor);
    }
    for (size_t port = 0; port < expected.size(); ++port) {
      EXPECT_EQ(actual.at(port).shape(), expected[port].shape());
      const Difference error = difference(actual[port], expected[port]);
      EXPECT_LE(error.max_abs, 1e-4 * std::max(error.max_magnitude, 1e-2)) << "output " << port;
    }
    return true;
  }
};

TEST_P(Padding, RandomModelsAreRightAtEverySizeWithNaNInThePadding) {
  // Both edges of the first buckets, and the sizes that are in none.
  const Shape edges =
      device() == DeviceKind::cpu ? Shape{2, 3, 4, 5, 8, 9, 13, 31, 32, 33} : Shape{2, 3, 9, 15, 31, 32, 33};
  int taken = 0, padded = 0;
  for (int seed = std::get<1>(GetParam()); seed < testing::case_count(device() == DeviceKind::cpu ? 400 : 40);
       seed += kShares) {
    const auto engine = engine_of(VaryingModel(seed).source());
    ExecutionContext context(engine);
    std::mt19937 random(seed);
    const auto size = [&] {
      return random() % 12 == 0 ? static_cast<int64_t>(random() % 2) : edges[random() % edges.size()];
    };
    for (int call = 0; call < 6; ++call) {
      const Shape shape = {random() % 6 == 0 ? 17 : 1 + static_cast<int64_t>(random() % 2), 3, size(),
                           size()};
      Shape other = shape;
      if (random() % 8 == 0) other[2] = size();
      SCOPED_TRACE(fmt::format("seed {} at {} and {}", seed, to_string(shape), to_string(other)));
      if (!expect_as_reference(engine, context, {wave(shape), wave(other, 1.9)}, call % 3 == 2) ||
          element_count(shape) == 0)
        continue;
      ++taken;
      padded += engine->find_segment(first_path({{"x", shape}, {"y", other}})) ? 0 : 1;
    }
  }
  RecordProperty("padded", fmt::format("{} of {}", padded, taken));
  EXPECT_GT(padded, taken * 2 / 3) << "of " << taken;
}

INSTANTIATE_TEST_SUITE_P(OnEachDevice, Padding,
                         ::testing::Combine(::testing::Values(DeviceKind::cpu, DeviceKind::cuda),
                                            ::testing::Range(0, 4)),
                         [](const auto& each) {
                           return fmt::format("{}_{}", name_of(std::get<0>(each.param)),
                                              std::get<1>(each.param));
                         });

}  // namespace
}  // namespace outpace::examples
