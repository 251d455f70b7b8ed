#include <algorithm>
#include <thread>

#include "base/compare.h"
#include "engine/cut_models.h"
#include "engine/execution_context.h"
#include "measure/recorded_run.h"
#include "onnx/import/importer.h"
#include "reference/evaluator.h"

namespace outpace::examples {
namespace {

// What one run did.
struct Traffic {
  std::set<const Program*> programs;
  int segments = 0, reads = 0;
  int64_t most_slots = 0;
  std::vector<Tensor> outputs;
};

Traffic traffic_of(const Engine& engine, const std::vector<Tensor>& inputs) {
  Traffic traffic;
  int64_t slots = 0;
  const auto observe = [&](const Segment& segment, std::span<const DeviceTensor> /*inputs*/,
                           const onnx::Answers& answers) {
    if (segment.program) traffic.programs.insert(segment.program.get());
    traffic.segments += segment.program ? 1 : 0;
    traffic.reads += answers.empty() ? 0 : 1;
    slots += std::ssize(segment.wiring->outputs) - std::ssize(segment.wiring->released);
    traffic.most_slots = std::max(traffic.most_slots, slots);
  };
  traffic.outputs = SegmentRunner(engine, observe).run(inputs, engine.signature().shapes_of(inputs));
  return traffic;
}

void expect_close(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t port = 0; port < actual.size(); ++port) {
    EXPECT_EQ(actual[port].shape(), expected[port].shape());
    EXPECT_LT(difference(actual[port], expected[port]).relative_l2, 1e-5) << "output " << port;
  }
}

std::vector<Tensor> evaluated(const onnx::Source& source, const std::vector<Tensor>& inputs) {
  const Graph graph = onnx::import_for_inputs(source, inputs, evaluate);
  verify(graph);
  return evaluate(graph, inputs);
}

// The outputs of summing_loop for x = [0, 1].
std::vector<Tensor> sums_after(int64_t trips) {
  std::vector<double> totals;
  for (int64_t i = 0; i < trips; ++i) totals.insert(totals.end(), {0.5 * i * (i + 1), 0.5 * i * (i + 1) + 1});
  return {Tensor::of(DType::f32, {2}, {totals.end() - 2, totals.end()}),
          Tensor::of(DType::f32, {trips, 2}, totals)};
}

Tensor zero_and_one() { return Tensor::of(DType::f32, {2}, {0, 1}); }

class Cuts : public FolderTest, public testing::WithParamInterface<DeviceKind> {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    try {
      std::vector<std::string> notes;
      open_device({GetParam()}, 1, notes);
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  static std::shared_ptr<const Engine> engine_for(ModelFile model) {
    return std::make_shared<const Engine>(
        std::move(model), EngineOptions{.device = {GetParam()}, .threads = 1, .precision = Precision::fp32});
  }
};

TEST_P(Cuts, ASizeFollowsTheDataOfEachRun) {
  ExecutionContext context(engine_for({counted_rows_model()}));
  for (const int64_t count : {3, 0, 6, 3, 1}) {
    const Tensor x = with_positive_rows(count);
    const std::vector<NamedTensor> outputs = context.run({{"x", x}});
    EXPECT_EQ(outputs.at(0).name, "y");
    EXPECT_EQ(outputs[0].tensor.shape(), (Shape{count, 8}));
    expect_close({outputs[0].tensor}, evaluated(counted_rows_model(), {x}));
  }
}

TEST_P(Cuts, AllThatNeedsNoAnswerIsBuiltAheadAndSaved) {
  engine_for({counted_rows_model()})->save(path("engine"));
  const auto engine = engine_for(read_model_file(path("engine")));
  const DeclaredBuild& declared = engine->declared_build(engine->default_shapes());
  ASSERT_EQ(declared.programs.size(), 1);
  EXPECT_EQ(declared.programs[0]->summary().kernels_compiled + declared.programs[0]->summary().steps_tuned,
            0);
  ASSERT_EQ(declared.syncs.size(), 1);
  EXPECT_EQ(declared.syncs[0].origin.op_type, "Slice");

  const Traffic traffic = traffic_of(*engine, {with_positive_rows(2)});
  EXPECT_EQ(traffic.segments, 2);
  EXPECT_TRUE(traffic.programs.contains(declared.programs[0].get()));
  for (const Program* program : traffic.programs) {
    const bool multiplies = std::ranges::any_of(program->plan().steps, &Step::is_anchor);
    EXPECT_TRUE(!multiplies || program == declared.programs[0].get());
    EXPECT_EQ(program->summary().steps_tuned, 0);
  }
  EXPECT_EQ(traffic_of(*engine, {with_positive_rows(2)}).programs, traffic.programs);
}

TEST_P(Cuts, BoundsThatAreInputsTakeOneReadAndNoSegment) {
  onnx::SourceBuilder model;
  model.output("y",
               model.op("Slice", {model.input("x", DType::f32, {5}), model.input("starts", DType::i64, {1}),
                                  model.input("ends", DType::i64, {1})}));
  const auto engine = engine_for({model.finish()});
  const Tensor x = Tensor::of(DType::f32, {5}, {0, 1, 2, 3, 4});
  Tensor start = Tensor::of_integers({1}, {1});
  const Traffic traffic = traffic_of(*engine, {x, start, Tensor::of_integers({1}, {-2})});
  EXPECT_EQ(traffic.segments, 1);
  EXPECT_EQ(traffic.reads, 1);
  expect_close(traffic.outputs, {Tensor::of(DType::f32, {2}, {1, 2})});
  start.data<int64_t>()[0] = 2;
  expect_close(traffic_of(*engine, {x, start, Tensor::of_integers({1}, {-2})}).outputs,
               {Tensor::of(DType::f32, {1}, {2})});
}

TEST_P(Cuts, AnImpossibleSizeNamesItsNodeAndLeavesTheContextUsable) {
  onnx::SourceBuilder model;
  model.output(
      "y", model.op("Reshape", {model.input("x", DType::f32, {6}), model.input("shape", DType::i64, {2})}));
  ExecutionContext context(engine_for({model.finish()}));
  const auto reshaped = [&](const Shape& shape) {
    return context.run({{"x", wave({6})}, {"shape", Tensor::of_integers({2}, shape)}})[0].tensor.shape();
  };
  EXPECT_TRUE(refuses([&] { reshaped({4, 4}); }, ErrorKind::invalid_model, {"Reshape"}));
  EXPECT_EQ(reshaped({3, -1}), (Shape{3, 2}));
}

TEST_P(Cuts, OnlyTheTakenBranchRunsAndBothAreBuiltAhead) {
  const auto engine = engine_for({branching_model()});
  const auto& built = engine->declared_build(engine->default_shapes()).programs;
  EXPECT_EQ(built.size(), 3);
  for (const double sign : {1, -1}) {
    const Tensor x = Tensor::of(DType::f32, {2, 4}, std::vector<double>(8, sign));
    const Traffic traffic = traffic_of(*engine, {x});
    EXPECT_EQ(traffic.outputs[0].shape(), (Shape{2, sign > 0 ? 3 : 4}));
    expect_close(traffic.outputs, evaluated(branching_model(), {x}));
    EXPECT_EQ(traffic.programs, (std::set{built[0].get(), built.at(sign > 0 ? 1 : 2).get()}));
  }
}

TEST_P(Cuts, ALongLoopRunsInAFewProgramsWithNoRead) {
  const auto engine = engine_for({summing_loop(5000)});
  const Traffic traffic = traffic_of(*engine, {zero_and_one()});
  expect_close(traffic.outputs, sums_after(5000));
  EXPECT_LE(traffic.programs.size(), 6);
  EXPECT_EQ(traffic.programs.size(), engine->declared_build(engine->default_shapes()).programs.size());
  EXPECT_EQ(traffic.reads, 0);
  EXPECT_LT(traffic.segments, 200);
  EXPECT_LT(traffic.most_slots, 40);
}

TEST_P(Cuts, ALoopEndsWhenItsDataSaySo) {
  const auto engine = engine_for({summing_loop(INT64_MAX, 1e6)});
  const Traffic traffic = traffic_of(*engine, {zero_and_one()});
  expect_close(traffic.outputs, sums_after(1415));
  EXPECT_LE(traffic.programs.size(), 6);
  EXPECT_EQ(traffic.reads, 1415);
  EXPECT_LT(traffic.most_slots, 70);
  EXPECT_EQ(traffic_of(*engine, {Tensor::of(DType::f32, {2}, {1e6 - 2, 0})}).outputs[1].shape(),
            (Shape{3, 2}));
}

TEST_P(Cuts, ACountOfIterationsMayBeAnInput) {
  const auto engine = engine_for({summing_loop(std::nullopt)});
  for (const int64_t trips : {1, 70, 5}) {
    const Traffic traffic = traffic_of(*engine, {zero_and_one(), whole_number(trips)});
    expect_close(traffic.outputs, sums_after(trips));
    EXPECT_EQ(traffic.reads, 1);
  }
  expect_close({traffic_of(*engine, {zero_and_one(), whole_number(0)}).outputs[0]}, {zero_and_one()});
}

TEST_P(Cuts, AnEndlessLoopIsRefused) {
  EXPECT_TRUE(
      refuses([] { engine_for({summing_loop(INT64_MAX)}); }, ErrorKind::unsupported, {"Loop", "never ends"}));
}

TEST_P(Cuts, IndicesSlicesAndSequencesDoNotTellIterationsApart) {
  const Tensor x = wave({2, 600});
  const Traffic traffic = traffic_of(*engine_for({sequence_loop(600)}), {x});
  expect_close(traffic.outputs, evaluate(onnx::import_model(sequence_loop(600), {}), {x}));
  EXPECT_LE(traffic.programs.size(), 8);
  EXPECT_EQ(traffic.reads, 0);
}

TEST_P(Cuts, ALongRecurrenceMatchesItsUnrolledForm) {
  const Tensor x = wave({163, 2, 3});
  const Traffic traffic = traffic_of(*engine_for({lstm_model(163)}), {x});
  expect_close(traffic.outputs, evaluate(onnx::import_model(lstm_model(163), {}), {x}));
  expect_close(traffic.outputs, evaluated(lstm_model(163), {x}));
  EXPECT_LE(traffic.programs.size(), 5);
  EXPECT_EQ(traffic.reads, 0);
}

TEST_P(Cuts, TensorsOnTheDeviceGoWhereTheCallerSays) {
  const auto engine = engine_for({counted_rows_model()});
  const std::unique_ptr<Queue> queue = engine->backend().make_queue(std::nullopt);
  const Tensor x = with_positive_rows(4);
  const DeviceTensor input{x.dtype(), x.shape(), queue->allocate(x.byte_size())};
  queue->copy(input.data.get(), x.bytes(), x.byte_size());
  Tensor y(DType::f32, {4, 8});
  const std::shared_ptr<std::byte> memory = queue->allocate(y.byte_size());
  ExecutionContext context(engine);
  context.enqueue({input}, *queue, [&](int port, const TensorInfo& output) {
    EXPECT_EQ(std::tuple(port, output.name, output.shape), std::tuple(0, "y", y.shape()));
    return memory;
  });
  queue->copy(y.bytes(), memory.get(), y.byte_size());
  queue->finish();
  expect_close({y}, evaluated(counted_rows_model(), {x}));
}

TEST_P(Cuts, ThreadsShareSegmentsAcrossShapes) {
  const auto engine = engine_for({counted_rows_model("rows")});
  std::vector<std::jthread> threads;
  for (int64_t thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&, thread] {
      ExecutionContext context(engine);
      for (int64_t run = 0; run < 12; ++run) {
        const Tensor x = with_positive_rows((run + thread) % 3, 3 + run % 2);
        expect_close({context.run({{"x", x}})[0].tensor}, evaluated(engine->source(), {x}));
      }
    });
  }
}

TEST_P(Cuts, OnePathCanBeRecordedAndTimed) {
  const auto engine = engine_for({summing_loop(100, 40)});
  const std::vector<Tensor> inputs = {zero_and_one()};
  const RecordedRun run(*engine, inputs);
  const std::vector<Tensor> outputs = allocate_outputs(run.plan());
  const auto timer = run.make_timer(outputs);
  expect_close(outputs, sums_after(10));
  EXPECT_EQ(timer->time_steps(1).size(), run.plan().steps.size());
  EXPECT_EQ(run.summary().tactics.size(), run.plan().steps.size());
  EXPECT_GE(run.summary().launches, 10);
  EXPECT_EQ(run.syncs().back().reason, "the condition depends on data");
  EXPECT_EQ(run.plan().origins.size(), run.graph().origins.size());
}

INSTANTIATE_TEST_SUITE_P(OnEachDevice, Cuts, ::testing::Values(DeviceKind::cpu, DeviceKind::cuda),
                         [](const auto& each) { return std::string(name_of(each.param)); });

}  // namespace
}  // namespace outpace::examples
