#include <future>
#include <thread>

#include "api_test.h"

namespace api_test {

TEST_P(Api, AResultMayBeTheNextInput) {
  api::Context context(affine());  // it outlives the engine's handle
  EXPECT_EQ(floats_of(context.run(context.run({rows_of({1, 1, 1})}))[0]), (Floats{3, 7, 13}));
}

TEST_P(Api, ATakenResultOutlivesItsContext) {
  std::optional<api::Context> context(affine());
  const api::TensorView first = context->run({rows_of({1, 1, 1})})[0];
  const api::Buffer buffer = context->take_output(0);
  EXPECT_TRUE(fails([&] { context->take_output(0); }, OUTPACE_BAD_INPUT, "no memory"));
  for (int run = 0; run < 3; ++run) context->run({rows_of({5, 5, 5})});
  context.reset();
  EXPECT_EQ(floats_of(first), (Floats{2, 3, 4}));
}

TEST_P(Api, WritesIntoTheCallersOutputs) {
  api::Context context(affine());
  api::TensorView output = context.infer_outputs({{nullptr, OUTPACE_FLOAT32, {2, 3}}}).at(0);
  ASSERT_EQ(output.shape, (std::vector<int64_t>{2, 3}));
  Floats memory(7, -1), x(6, 1);
  output.data = memory.data();
  EXPECT_EQ(context.run({rows_of(x)}, {output})[0].data, memory.data());
  EXPECT_EQ(memory, (Floats{2, 3, 4, 2, 3, 4, -1}));
  x.assign(6, 2);
  context.enqueue({rows_of(x)}, {output}, nullptr);
  context.wait();
  EXPECT_EQ(memory, (Floats{3, 5, 7, 3, 5, 7, -1}));
}

TEST_P(Api, NoSizeInARangeIsPlanned) {
  options.shape_range("", {1, 3}, {40, 3});
  const api::Engine engine = affine();
  api::Context context(engine);
  const int64_t plans = engine.counter(OUTPACE_PLANS_BUILT);
  for (const int64_t rows : {1, 7, 32, 39}) {
    const Floats x(3 * rows, 1);
    EXPECT_EQ(context.infer_outputs({rows_of(x)})[0].shape, (std::vector<int64_t>{rows, 3}));
    EXPECT_EQ(floats_of(context.run({rows_of(x)})[0]).back(), 4);
  }
  EXPECT_EQ(engine.counter(OUTPACE_PLANS_BUILT), plans);
}

TEST_P(Api, CarriesAnOutputIntoAnInput) {
  const api::Engine engine = affine();
  api::Context context(engine);
  const api::TensorView left_to_state = {nullptr, OUTPACE_UNDEFINED};
  EXPECT_TRUE(fails([&] { context.run({left_to_state}); }, OUTPACE_BAD_INPUT, "input 'x'"));
  context.carry(engine.outputs()[0].name, "x");
  EXPECT_EQ(context.carried_to(0), 0);
  EXPECT_TRUE(fails([&] { context.read_state("x"); }, OUTPACE_BAD_INPUT, "holds nothing"));
  const Floats x = {1, 1, 1};
  EXPECT_EQ(context.run({rows_of(x)})[0].data, nullptr);
  context.enqueue({left_to_state}, {}, nullptr);
  EXPECT_EQ(floats_of(context.read_state("x")), (Floats{3, 7, 13}));
  context.reset_state();
  context.run({left_to_state});
  EXPECT_EQ(floats_of(context.read_state("x")), (Floats{1, 1, 1}));
}

TEST_P(Api, AnOverridableInputFollowsTheOthersAndKeepsItsDefaultIfUndefined) {
  outpace::onnx::Source source = examples::affine_model();
  for (const outpace::onnx::StoredTensor& stored : source.graph.initializers)
    source.graph.inputs.push_back({stored.name, stored.type});
  const api::Engine engine = compile(source);
  ASSERT_EQ(engine.inputs().size(), 1);
  ASSERT_EQ(engine.overridable_inputs().size(), 2);
  api::Context context(engine);
  const Floats x = {1, 2, 3}, values = {10, 10, 10, 20, 20, 20};
  api::TensorViews inputs = {rows_of(x), {nullptr, OUTPACE_UNDEFINED}, {nullptr, OUTPACE_UNDEFINED}};
  EXPECT_EQ(floats_of(context.run(inputs)[0]), (Floats{2, 5, 10}));
  inputs[engine.overridable_inputs()[0].name == source.graph.nodes[0].inputs[1] ? 1 : 2] = rows_of(values);
  EXPECT_EQ(floats_of(context.run(inputs)[0]), (Floats{11, 21, 31, 21, 41, 61}));
  EXPECT_EQ(context.infer_outputs(inputs)[0].shape, (std::vector<int64_t>{2, 3}));
  inputs.pop_back();
  EXPECT_TRUE(fails([&] { context.run(inputs); }, OUTPACE_BAD_INPUT, "or 3 with the overridable ones"));
}

TEST_P(Api, AnInterruptStopsALongRunAndLeavesTheContextUsable) {
  if (on_gpu()) GTEST_SKIP() << "one launch of a graph has no place to stop at";
  api::Context context(affine());
  const Floats x = {1, 1, 1};
  Floats memory(3);
  context.set_interrupt([] { return true; });
  context.set_allocator([&](size_t, const api::TensorView&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250));  // which makes the run a long one
    return memory.data();
  });
  EXPECT_TRUE(fails([&] { context.run({rows_of(x)}); }, OUTPACE_CANCELLED, "cancelled"));
  context.set_interrupt(nullptr);
  context.set_allocator(nullptr);
  EXPECT_EQ(floats_of(context.run({rows_of(x)})[0]), (Floats{2, 3, 4}));
}

TEST_P(Api, AsksTheAllocatorForOutputs) {
  api::Context context(affine());
  Floats memory;
  context.set_allocator([&](size_t, const api::TensorView& output) {
    memory = Floats(output.size());
    return memory.data();
  });
  context.run({rows_of({0, 0, 0, 1, 1, 1})});
  EXPECT_EQ(memory, (Floats{1, 1, 1, 2, 3, 4}));
  EXPECT_EQ(context.run({rows_of({})})[0].shape, (std::vector<int64_t>{0, 3}));

  context.set_allocator([](size_t, const api::TensorView&) { return nullptr; });
  EXPECT_TRUE(fails([&] { context.run({rows_of({1, 1, 1})}); }, OUTPACE_DEVICE_ERROR, "output 'y'"));
  context.set_allocator([](size_t, const api::TensorView&) -> void* { throw std::length_error("full"); });
  EXPECT_THROW(context.run({rows_of({1, 1, 1})}), std::length_error);
}

TEST_P(Api, TheAllocatorServesASizeThatDependsOnData) {
  outpace::onnx::SourceBuilder model;
  model.output("where", model.op("NonZero", {model.input("x", outpace::DType::f32, {1, 3})}),
               outpace::DType::i64);
  api::Context context(compile(model.finish()));
  const Floats x = {5, 0, 7};
  EXPECT_TRUE(fails([&] { context.infer_outputs({rows_of(x)}); }, OUTPACE_UNSUPPORTED, "given inputs"));
  std::vector<int64_t> where;
  context.set_allocator([&](size_t, const api::TensorView& output) {
    where.resize(output.size());
    return where.data();
  });
  context.enqueue({rows_of(x)}, {}, nullptr);
  context.wait();
  EXPECT_EQ(where, (std::vector<int64_t>{0, 0, 0, 2}));
}

TEST_P(Api, RefusesTensorsThatDoNotFit) {
  api::Context context(affine());
  const Floats x(6), y(9);
  const auto refuses = [&](const api::TensorViews& inputs, const api::TensorViews& outputs,
                           const char* phrase) {
    return fails([&] { context.run(inputs, outputs); }, OUTPACE_BAD_INPUT, phrase);
  };
  EXPECT_TRUE(refuses({}, {}, "takes 1 input"));
  EXPECT_TRUE(refuses({{nullptr, OUTPACE_FLOAT32, {1, 3}}}, {}, "input 'x' has no data"));
  EXPECT_TRUE(refuses({{x.data(), OUTPACE_UNDEFINED, {1, 3}}}, {}, "undefined"));
  EXPECT_TRUE(refuses({{x.data(), OUTPACE_FLOAT32, {-1, 3}}}, {}, "negative"));
  EXPECT_TRUE(refuses({rows_of(x)}, {rows_of(y)}, "3x3, but the result is float32 of shape 2x3"));
  EXPECT_TRUE(refuses({rows_of(x)}, {{y.data(), OUTPACE_INT32, {2, 3}}}, "output 'y' is int32"));
  EXPECT_TRUE(refuses({rows_of(x)}, {{y.data(), OUTPACE_FLOAT32, {2, 3}, OUTPACE_HOST, {1, 2}}}, "dense"));
  EXPECT_TRUE(refuses({rows_of(x)}, {rows_of(x)}, "overlaps input 'x'"));
  EXPECT_TRUE(refuses({rows_of(x)}, {{}, {}}, "all or none"));
  EXPECT_TRUE(on_gpu() ||
              refuses({{x.data(), OUTPACE_FLOAT32, {2, 3}, OUTPACE_CUDA}}, {}, "runs on the CPU"));
}

TEST_P(Api, KeepsTensorsOnTheGpu) {
  if (!on_gpu()) GTEST_SKIP() << "this needs a GPU";
  api::Context context(affine());
  const Floats x = {0, 0, 0, 1, 1, 1};
  api::TensorView y = context.enqueue({rows_of(x)}, {{.memory = OUTPACE_CUDA}}, nullptr)[0];
  y.data = static_cast<const float*>(y.data) + 5;
  y.strides = {-3, -1};
  const api::TensorViews reversed = context.enqueue({y}, {}, nullptr);  // of 4, 3, 2, 1, 1, 1
  ASSERT_EQ(reversed[0].memory, OUTPACE_CUDA);
  EXPECT_EQ(floats_of(context.run(reversed, {{.memory = OUTPACE_HOST}})[0]), (Floats{6, 15, 22, 3, 7, 13}));
}

TEST_P(Api, TwoThreadsInOneContextAreAnError) {
  api::Context context(affine());
  const Floats x(3, 1);
  Floats y(3);
  context.set_allocator([&](size_t, const api::TensorView&) {
    const outpace_tensor input = {const_cast<float*>(x.data())};
    const auto intrude = [&] { api::check(outpace_context_run(context.get(), &input, 1, nullptr, 0)); };
    EXPECT_TRUE(std::async([&] { return fails(intrude, OUTPACE_BAD_INPUT, "two threads"); }).get());
    return y.data();
  });
  context.run({rows_of(x)});
  EXPECT_EQ(y, (Floats{2, 3, 4}));
}

// ThreadSanitizer runs this. The threads also plan the shapes.
TEST_P(Api, EightThreadsGiveTheBitsOfOne) {
  constexpr int kThreads = 8, kCalls = 50;
  const int shapes = on_gpu() ? 3 : 10;  // on a GPU, planning again takes a while
  outpace::onnx::Source model = examples::conv_model();
  model.graph.inputs[0].dims = {"batch", 3, 8, 8};
  const outpace::Tensor images = examples::wave({shapes, 3, 8, 8});
  const auto pooled = [&](api::Context& context, int shape) {
    return floats_of(context.run({{images.bytes(), OUTPACE_FLOAT32, {shape + 1, 3, 8, 8}}})[1]);
  };
  std::vector<Floats> expected;
  api::Context alone(compile(model));
  for (int shape = 0; shape < shapes; ++shape) expected.push_back(pooled(alone, shape));

  const api::Engine engine = compile(model);
  std::vector<std::future<void>> threads;
  for (int thread = 0; thread < kThreads; ++thread) {
    threads.push_back(std::async(std::launch::async, [&, thread] {
      api::Context context(engine);
      for (int call = 0; call < kCalls; ++call) {
        const int shape = (thread + call * call) % shapes;
        ASSERT_EQ(pooled(context, shape), expected[shape]);
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace api_test
