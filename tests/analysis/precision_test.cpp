// An H100's plans run on the CPU here, with their real storage types.
#include "base/compare.h"
#include "build/built_engine.h"
#include "build/sample_inputs.h"
#include "build/trials.h"
#include "cuda/lower/tactic.h"
#include "cuda/runtime/backend.h"
#include "engine/examples.h"
#include "onnx/import/importer.h"
#include "reference/evaluator.h"
#include "report/explain/explanation.h"
#include "support/h100_target.h"
#include "verify/diagnosis.h"
#include "verify/emulation.h"
#include "verify/verification.h"

namespace outpace {
namespace {

using examples::mentions;
using onnx::SourceBuilder;

// Counts its builds, and lets a test spoil each plan.
class TestBackend : public EmulatedBackend {
 public:
  using Fault = std::function<void(Plan&, const BuildOptions&)>;

  explicit TestBackend(Fault fault = {}) : EmulatedBackend(testing::h100_target), fault_(std::move(fault)) {}

  Precision default_precision() const override { return Precision::tf32; }
  std::unique_ptr<Program> build(Plan plan, const BuildOptions& options) const override {
    ++builds;
    if (fault_) fault_(plan, options);
    return EmulatedBackend::build(std::move(plan), options);
  }

  mutable int builds = 0;

 private:
  Fault fault_;
};

Tensor random_weights(const Shape& shape, double deviation) {
  std::mt19937_64 random(element_count(shape) + static_cast<uint64_t>(deviation * 1000));
  return normal_tensor(DType::f32, shape, deviation, random);
}

// A model whose nodes have names.
struct Network {
  SourceBuilder model;
  std::map<std::string, std::string> names;

  std::string op(const std::string& name, const std::string& op_type, std::vector<std::string> inputs,
                 onnx::AttributeMap attributes = {}) {
    const std::string result = model.op(op_type, std::move(inputs), std::move(attributes));
    names[result] = name;
    return result;
  }
  std::string number(double value) { return model.constant(Tensor::of(DType::f32, {}, {value})); }
  std::string linear(const std::string& name, const std::string& x, double gain = 1) {
    return op(name, "MatMul", {x, model.constant(random_weights({64, 64}, gain / 8 + 1e-3 * names.size()))});
  }
  std::string norm(const std::string& name, const std::string& x) {
    return op(name, "LayerNormalization",
              {x, model.constant(Tensor::of(DType::f32, {64}, std::vector<double>(64, 1)))});
  }
  ModelFile finish(const std::string& result, DType dtype = DType::f32) {
    model.output("y", result, dtype);
    onnx::Source source = model.finish();
    for (onnx::SourceNode& node : source.graph.nodes) {
      if (names.contains(node.outputs[0])) node.name = names[node.outputs[0]];
    }
    return {source};
  }
};

// Three residual blocks, the second of which multiplies by `gain`, as T5's feed-forward layers do.
ModelFile residual_blocks(double gain, const onnx::Dim& rows = 128) {
  Network net;
  std::string x = net.model.input("x", DType::f32, {rows, 64});
  for (int block = 0; block < 3; ++block) {
    const std::string name = fmt::format("/block.{}/", block);
    const std::string inner =
        net.op(name + "Relu", "Relu", {net.linear(name + "in", net.norm(name + "norm", x))});
    x = net.op(name + "Add", "Add", {x, net.linear(name + "out", inner, block == 1 ? gain : 1)});
  }
  return net.finish(net.linear("head", net.norm("norm", x)));
}

// A product of numbers near 3000, from which their mean is then taken.
ModelFile cancelling_model() {
  Network net;
  const std::string x = net.linear("first", net.model.input("x", DType::f32, {128, 64}));
  const Tensor weights = random_weights({64, 64}, 0.125);
  const std::string raised = net.op(
      "product", "MatMul", {net.op("raise", "Add", {x, net.number(3000)}), net.model.constant(weights)});
  const std::string mean = net.op("mean", "ReduceMean", {raised, net.model.integers({0})});
  return net.finish(net.linear("last", net.op("center", "Sub", {raised, mean})));
}

double error_of(const std::shared_ptr<const Engine>& engine, int64_t rows = 128) {
  const Tensor x = random_weights({rows, 64}, 1);
  const Tensor expected = evaluate(onnx::import_model(engine->source(), {{"x", x.shape()}}), {x})[0];
  return difference(run_samples(engine, {{{"x", x}}})[0].tensor, expected).relative_l2;
}

class Precise : public examples::FolderTest {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    if (!cpu_backend_if_built(0)) GTEST_SKIP() << "needs the CPU back end";
    backend_ = std::make_shared<TestBackend>();
    options_ = {.precision = Precision::fp16, .backend = backend_};
  }

  std::shared_ptr<const Engine> unchecked(const ModelFile& model) const {
    return std::make_shared<const Engine>(model, options_);
  }

  static std::set<std::string> exact_products(const Engine& engine) {
    const auto program = engine.program_for(engine.default_shapes());
    const Plan& plan = program->plan();
    std::set<std::string> names;
    for (const Step& step : plan.steps) {
      if (!step.keeps_float32) continue;
      for (const View& operand : step.operands) EXPECT_EQ(plan.buffers[operand.buffer].dtype, DType::f32);
      for (const int origin : step.origins) {
        if (plan.origins[origin].op_type == "MatMul") names.insert(plan.origins[origin].name);
      }
    }
    return names;
  }

  Diagnosis diagnosis_with(TestBackend::Fault fault, const ModelFile& model) {
    options_.backend = std::make_shared<TestBackend>(std::move(fault));
    const Verification verification = verify_engine("model", {unchecked(model)}, {.diagnoses = true});
    EXPECT_FALSE(verification.passed());
    return verification.diagnosis.value();
  }

  std::shared_ptr<TestBackend> backend_;
  EngineOptions options_;
};

TEST(NodePatterns, NameNodesModulesAndGlobs) {
  const std::string node = "/encoder/block.1/mlp/MatMul_1";
  for (const char* pattern : {"/encoder/block.1/mlp/MatMul_1", "/encoder/block.1", "/encoder/block.1/",
                              "encoder.block.1.mlp", "*MatMul*", "*/mlp", "encoder/block.?", "*"})
    EXPECT_TRUE(matches_node(pattern, node)) << pattern;
  for (const char* pattern : {"", "/encoder/block.1/mlp/MatMul", "/enc", "mlp", "encoder.block.10", "*Conv*"})
    EXPECT_FALSE(matches_node(pattern, node)) << pattern;
  EXPECT_TRUE(matches_node("a[0]", "a[0]"));
}

TEST(Bisection, FindsTheNeededRemediesAndNeverReturnsTooFew) {
  for (const std::vector<int>& needed : {std::vector{0}, {99}, {3, 64}, {10, 11, 70}}) {
    const auto suffice = [&](const std::vector<int>& some) { return std::ranges::includes(some, needed); };
    EXPECT_EQ(fewest_that_suffice(100, 14 * static_cast<int>(needed.size()), suffice), needed);
    EXPECT_TRUE(suffice(fewest_that_suffice(100, 3, suffice)));
  }
}

TEST_F(Precise, APinnedModuleIsExactAtEveryPrecision) {
  options_.float32.pinned = {"block.1"};
  for (const Precision precision : {Precision::tf32, Precision::fp16, Precision::bf16}) {
    options_.precision = precision;
    EXPECT_EQ(exact_products(*unchecked(residual_blocks(1))),
              (std::set<std::string>{"/block.1/in", "/block.1/out"}));
  }
  options_.float32.pinned = {"*"};
  EXPECT_LT(error_of(unchecked(residual_blocks(1e5))), 1e-5);
}

TEST_F(Precise, APinThatMatchesNothingIsRefused) {
  options_.float32.pinned = {"/block.1/outt"};
  EXPECT_TRUE(examples::refuses([&] { unchecked(residual_blocks(1)); }, ErrorKind::bad_input,
                                {"Did you mean '/block.1/out'?"}));
}

TEST_F(Precise, ASoundModelCostsOneMoreBuildAndOnlyOnce) {
  options_.cache = DiskCache(path("cache"));
  const BuiltEngine checked = build_engine(residual_blocks(1), options_);
  EXPECT_TRUE(checked.engine->options().float32.empty());
  EXPECT_TRUE(checked.notes.empty());
  EXPECT_EQ(backend_->builds, 2);
  EXPECT_EQ(build_engine(residual_blocks(1), options_).check, checked.check);
  EXPECT_EQ(backend_->builds, 3);
  for (int pass = 0; pass < 2; ++pass)
    EXPECT_LT(error_of(build_engine(residual_blocks(1e5), options_).engine), 5e-3);
}

TEST_F(Precise, ADamagedOrUnusableCacheOnlyCostsAnotherCheck) {
  const auto builds_with = [&](const std::string& folder) {
    options_.cache = DiskCache(path(folder));
    backend_->builds = 0;
    EXPECT_LT(error_of(build_engine(residual_blocks(1), options_).engine), 5e-3);
    return backend_->builds;
  };
  const int cold = builds_with("new/cache");
  for (const auto& entry : std::filesystem::directory_iterator(path("new/cache")))
    std::filesystem::resize_file(entry, entry.file_size() - 1);
  EXPECT_EQ(builds_with("new/cache"), cold);
  EXPECT_EQ(builds_with("new/cache"), cold - 1);
  write_file(path("file"), {});
  EXPECT_EQ(builds_with("file/cache"), cold);
}

TEST_F(Precise, AnOverflowIsPromotedForEveryShapeAndSaved) {
  const ModelFile model = residual_blocks(1e5, "rows");
  ASSERT_TRUE(std::isinf(error_of(unchecked(model))));
  const Sample sample = {{"x", random_weights({3, 64}, 1)}};
  const auto [engine, check, notes, seconds] = build_engine(model, options_, {sample});
  EXPECT_TRUE(mentions(notes.at(0), {"/block.1/Add", "float16 ends at 65504"}));
  for (const auto& [name, promotion] : engine->options().float32.promoted) {
    EXPECT_FALSE(promotion.exact);
    EXPECT_FALSE(name.starts_with("/block.0") || name.ends_with("/in")) << name;
  }
  engine->save(path("engine"));
  const ModelFile saved = read_model_file(path("engine"));
  EXPECT_EQ(saved.saved->format_version, 2);
  const int builds = backend_->builds;
  const auto loaded = build_engine(saved, options_).engine;
  EXPECT_EQ(backend_->builds, builds);
  EXPECT_EQ(loaded->options().float32, engine->options().float32);
  EXPECT_LT(error_of(loaded, 300), 5e-3);
}

TEST_F(Precise, ADynamicModelIsCheckedWithoutShapesOrSamples) {
  EXPECT_LT(error_of(build_engine(residual_blocks(1e5, "rows"), options_).engine, 300), 5e-3);
}

TEST_F(Precise, CancellationIsTracedToAFewNodes) {
  ASSERT_GT(error_of(unchecked(cancelling_model())), 0.1);
  const auto engine = build_engine(cancelling_model(), options_).engine;
  EXPECT_LT(error_of(engine), 1e-2);
  const Float32Nodes& nodes = engine->options().float32;
  EXPECT_TRUE(nodes.promoted.contains("product"));
  EXPECT_FALSE(nodes.promoted.contains("first") || nodes.promoted.contains("last"));
}

TEST_F(Precise, TheDefaultOfTf32IsCheckedCachedAndSaved) {
  options_ = {.cache = DiskCache(path("cache")), .check_precision = false, .backend = backend_};
  ASSERT_GT(error_of(build_engine(cancelling_model(), options_).engine), 0.1);
  options_.check_precision = true;
  const auto engine = build_engine(cancelling_model(), options_).engine;
  EXPECT_EQ(engine->precision(), Precision::tf32);
  EXPECT_LT(error_of(engine), 1e-2);
  EXPECT_EQ(exact_products(*engine), std::set<std::string>{"product"});

  backend_->builds = 0;
  EXPECT_LT(error_of(build_engine(cancelling_model(), options_).engine), 1e-2);
  EXPECT_EQ(backend_->builds, 2);  // without and with the promotion
  engine->save(path("engine"));
  EXPECT_LT(error_of(build_engine(read_model_file(path("engine")), options_).engine), 1e-2);
  EXPECT_EQ(backend_->builds, 3);
}

TEST_F(Precise, Tf32PromotesNothingInAnOrdinaryNetwork) {
  options_.precision.reset();
  for (const ModelFile& model : {residual_blocks(1), residual_blocks(1e5, "rows")}) {
    backend_->builds = 0;
    const auto [engine, check, notes, seconds] = build_engine(model, options_);
    EXPECT_EQ(backend_->builds, 2);
    EXPECT_TRUE(mentions(check, {"against float32"}));
    EXPECT_TRUE(notes.empty());
    EXPECT_GT(error_of(engine), 1e-5);
    EXPECT_LT(error_of(engine), 2e-3);
  }
}

TEST_F(Precise, Tf32IsNotCheckedWhereNothingRounds) {
  options_.precision.reset();
  for (const onnx::Dim& rows : {onnx::Dim(128), onnx::Dim("rows")}) {
    Network net;
    const ModelFile model = net.finish(net.norm("norm", net.model.input("x", DType::f32, {rows, 64})));
    backend_->builds = 0;
    EXPECT_EQ(build_engine(model, options_).check, "");
    EXPECT_EQ(backend_->builds, rows.is_fixed() ? 1 : 0);
  }
  options_.float32.pinned = {"*"};
  EXPECT_EQ(build_engine(residual_blocks(1), options_).check, "");
}

TEST_F(Precise, AChoiceThatStaysTheSameExcusesNothing) {
  Network net;
  const std::string x = net.model.input("x", DType::f32, {128, 64});
  const std::string scores = net.op("sigmoid", "Sigmoid", {net.linear("scores", x)});
  const std::string rows = net.op("rows", "ArgMax", {net.op("level", "Max", {scores, net.number(2)})},
                                  {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
  const std::string pitch =
      net.op("fast", "Mul", {net.linear("pitch", net.op("pick", "Gather", {x, rows})), net.number(300)});
  options_.precision.reset();
  const auto engine = build_engine(net.finish(net.op("wave", "Sin", {pitch})), options_).engine;
  EXPECT_EQ(exact_products(*engine), std::set<std::string>{"pitch"});
}

TEST_F(Precise, AChoiceThatRoundingFlipsIsNoDivergence) {
  Network net;
  const std::string scores =
      net.op("flat", "Flatten", {net.linear("scores", net.model.input("x", DType::f32, {128, 64}))},
             {{"axis", int64_t{0}}});
  const std::string best = net.model.op_with_outputs(
      2, "TopK", {net.op("saturate", "Add", {scores, net.number(2000)}), net.model.integers({16})})[1];
  const ModelFile model = net.finish(best, DType::i64);
  options_.precision = Precision::bf16;
  const BuiltEngine built = build_engine(model, options_);
  EXPECT_TRUE(built.engine->options().float32.empty());
  EXPECT_TRUE(built.notes.empty());
}

TEST_F(Precise, ExplainNamesPinsAndPromotions) {
  options_.float32.pinned = {"head"};
  const auto engine = build_engine(residual_blocks(1e5), options_).engine;
  const Explanation explanation = explain_engine("model", {engine}, sample_inputs(engine->source(), {}),
                                                 {.seconds = 0, .time_unoptimized = false});
  const auto finding = std::ranges::find(explanation.findings, "kept_float32", &Finding::kind);
  ASSERT_NE(finding, explanation.findings.end());
  EXPECT_TRUE(mentions(finding->text, {"pinned by head", "/block.1/Add"}));
}

// A product whose operand is beyond float16.
ModelFile huge_operand() {
  Network net;
  const std::string huge =
      net.op("relu", "Relu", {net.linear("up", net.model.input("x", DType::f32, {128, 64}), 1e5)});
  return net.finish(net.linear("head", net.norm("norm", net.linear("down", huge))));
}

TEST_F(Precise, AProductPromotedForRangeStaysOnTensorCores) {
  const auto engine = build_engine(huge_operand(), options_).engine;
  EXPECT_LT(error_of(engine), 5e-3);
  Plan plan = engine->program_for(engine->default_shapes())->plan();
  plan.precision = Precision::fp16;  // as it was before the emulation
  int wide_products = 0;
  for (const Step& step : plan.steps) {
    if (!step.is_anchor() || plan.buffers[step.operands[0].buffer].dtype != DType::f32) continue;
    ++wide_products;
    EXPECT_TRUE(cuda::propose(plan, step, cuda::DeviceSpec::h100(), {}).front().name.starts_with("wgmma"));
  }
  EXPECT_EQ(wide_products, 1);
}

TEST(PreciseOnAGpu, PromotionsAndPinsCureTheSameModels) {
  if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  EngineOptions options{.device = {DeviceKind::cuda}, .precision = Precision::fp16};
  for (const ModelFile& model : {residual_blocks(1e5), huge_operand(), cancelling_model()})
    EXPECT_LT(error_of(build_engine(model, options).engine), 1e-2);
  EXPECT_LT(error_of(build_engine(cancelling_model(), {.device = options.device}).engine), 1e-2);
  options.float32.pinned = {"*"};
  EXPECT_LT(error_of(build_engine(residual_blocks(1e5), options).engine), 1e-5);
}

TEST_F(Precise, AnOverflowBeyondACutIsPromoted) {
  Network net;
  const std::string x = net.model.input("x", DType::f32, {256, 64});
  const std::string sums =
      net.op("sums", "ReduceSum", {x, net.model.integers({1})}, {{"keepdims", int64_t{0}}});
  const std::string rows = net.op(
      "rows", "Compress", {x, net.op("positive", "Greater", {sums, net.number(0)})}, {{"axis", int64_t{0}}});
  const ModelFile model =
      net.finish(net.linear("down", net.op("relu", "Relu", {net.linear("up", rows, 1e5)})));
  EXPECT_EQ(diagnosis_with({}, model).node, "down");
  const auto engine = build_engine(model, options_).engine;
  EXPECT_TRUE(engine->options().float32.promoted.contains("down"));
  EXPECT_TRUE(verify_engine("model", {engine}, {}).passed());
}

// Gives other weights to the product whose step computes the node.
void spoil_product(Plan& plan, const std::string& node) {
  for (Step& step : plan.steps) {
    const auto is_node = [&](int origin) { return plan.origins[origin].name == node; };
    if (!step.is_anchor() || std::ranges::none_of(step.origins, is_node)) continue;
    Tensor& weights = plan.buffers[step.operands[1].buffer].data;
    weights = examples::wave(weights.shape());
  }
}

TEST_F(Precise, AWrongStepIsNamed) {
  for (const Precision precision : {Precision::fp32, Precision::fp16}) {
    options_.precision = precision;
    // At fp16 only the kernel for halves is wrong, which could pass for rounding.
    const auto fault = [&](Plan& plan, const BuildOptions&) {
      if (std::ranges::none_of(plan.steps, &Step::keeps_float32)) spoil_product(plan, "/block.1/in");
    };
    const Diagnosis diagnosis = diagnosis_with(fault, residual_blocks(1));
    EXPECT_EQ(diagnosis.cause, Cause::tactic) << diagnosis.text;
    EXPECT_EQ(diagnosis.node, "/block.1/in");
    EXPECT_FALSE(diagnosis.tactic.empty());
  }
}

TEST_F(Precise, AWrongTunedTacticIsNamed) {
  const auto fault = [](Plan& plan, const BuildOptions& options) {
    if (options.tune) spoil_product(plan, "/block.2/out");
  };
  const Diagnosis diagnosis = diagnosis_with(fault, residual_blocks(1));
  EXPECT_TRUE(mentions(diagnosis.text, {"'/block.2/out' (MatMul)", "--no-tune"}));
}

TEST_F(Precise, AWrongRuleIsNamed) {
  Network net;
  const std::string x =
      net.op("relu", "Relu", {net.linear("first", net.model.input("x", DType::f32, {128, 64}))});
  const std::string scaled =
      net.op("scale", "Mul", {net.linear("second", x), net.model.constant(random_weights({64}, 1))});
  const ModelFile model = net.finish(net.linear("third", net.op("tanh", "Tanh", {scaled})));
  // Weights that hold the scale come out wrong.
  const auto fault = [](Plan& plan, const BuildOptions&) {
    const bool has_scale = std::ranges::any_of(plan.buffers, [](const Buffer& buffer) {
      return buffer.space == Space::constant && buffer.elements == 64;
    });
    if (!has_scale) spoil_product(plan, "scale");
  };
  const Diagnosis diagnosis = diagnosis_with(fault, model);
  EXPECT_EQ(diagnosis.optimizations, std::vector<std::string>{"scale-into-weights"}) << diagnosis.text;
  EXPECT_EQ(diagnosis.node, "scale");
}

TEST_F(Precise, RoundingAndWrongExpectationsAreNotBlamedOnTheEngine) {
  const Diagnosis rounding = diagnosis_with({}, cancelling_model());
  EXPECT_EQ(rounding.cause, Cause::rounding) << rounding.text;
  EXPECT_EQ(rounding.node, "center");
  const Tensor x = random_weights({128, 64}, 1);
  EXPECT_EQ(diagnose(unchecked(residual_blocks(1)), {{"x", x}}, {x}, {Precision::fp16}).cause,
            Cause::expected_outputs);
}

}  // namespace
}  // namespace outpace
