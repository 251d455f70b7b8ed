#include "demo_network.h"
#include "engine/examples.h"
#include "onnx/import/importer.h"
#include "report/explain/findings.h"
#include "report/explain/layer_names.h"
#include "report/explain/trt_profile.h"
#include "report/reports.h"
#include "support/h100_target.h"

namespace outpace {
namespace {

using examples::wave;

constexpr DeviceLimits kH100Limits{798e12, 3e12, 1.5e-6};

// An explanation of the H100's plan in which every step takes `slowness` times its limit.
Explanation imagined_run(const onnx::Source& source, const std::set<std::string>& disabled = {},
                         double slowness = 1.2) {
  const Graph imported = onnx::import_model(source, {});
  const PlanTarget target = testing::h100_target(Precision::fp16);
  std::vector<RewriteNote> notes;
  const Plan plan = plan_for(optimize_for(imported, target, disabled, &notes), target, disabled);
  Explanation result{.limits = kH100Limits, .has_tensor_cores = true, .nodes = model_nodes(source, imported)};
  result.steps = planned_steps(plan, result.nodes, result.limits, true);
  for (TimedStep& step : result.steps) result.ms += step.ms = slowness * step.limit_ms;
  result.findings = find_in_plan(result, {imported, plan, target, disabled, notes});
  return result;
}

Finding finding_of(const Explanation& explanation, const std::string& kind) {
  const auto found = std::ranges::find(explanation.findings, kind, &Finding::kind);
  return found == explanation.findings.end() ? Finding{} : *found;
}

std::vector<std::string> names_of(const std::vector<ModelNode>& nodes, const std::vector<int>& chosen) {
  std::vector<std::string> names;
  names.reserve(chosen.size());
  for (const int node : chosen) names.push_back(nodes[node].name);
  std::ranges::sort(names);
  return names;
}

using Names = std::vector<std::string>;

// Gives nodes the names of PyTorch's exporter.
class NamedModel {
 public:
  std::string input(const std::vector<onnx::Dim>& dims) { return model_.input("x", DType::f32, dims); }
  std::string integers(const Shape& values) { return model_.integers(values); }

  std::string op(const std::string& name, Names inputs, onnx::AttributeMap attributes = {}) {
    names_.push_back(name);
    const std::string type = name.substr(name.rfind('/') + 1);
    return model_.op(type.substr(0, type.find('_')), std::move(inputs), std::move(attributes));
  }

  std::string conv(const std::string& name, const std::string& x, int64_t channels, int64_t filters) {
    return op(
        name,
        {x, model_.constant(wave({filters, channels, 1, 1}, 0.1 * static_cast<double>(names_.size() + 1)))});
  }

  onnx::Source finish(const std::string& result) {
    model_.output(result, result);
    onnx::Source source = model_.finish();
    for (size_t i = 0; i < names_.size(); ++i) source.graph.nodes[i].name = names_[i];
    return source;
  }

 private:
  onnx::SourceBuilder model_;
  Names names_;
};

onnx::Source split_sum_model() {
  NamedModel model;
  std::string x =
      model.op("/stem.0/Relu", {model.conv("/stem.0/Conv", model.input({8, 64, 128, 128}), 64, 128)});
  x = model.op("/split/Reshape", {x, model.integers({8, 2, 64, 128, 128})});
  x = model.op("/split/ReduceSum", {x, model.integers({1})}, {{"keepdims", int64_t{0}}});
  x = model.op("/head/Sigmoid", {model.conv("/head/Conv", model.op("/split/Tanh", {x}), 64, 64)});
  return model.finish(model.conv("/head/Conv_1", x, 64, 64));
}

onnx::Source channels_last_model() {
  NamedModel model;
  std::string x = model.input({8, 128, 128, 64});
  for (const std::string scope : {"/a/", "/b/", "/c/"}) {
    x = model.conv(scope + "Conv", model.op(scope + "Transpose", {x}, {{"perm", Shape{0, 3, 1, 2}}}), 64, 64);
    x = model.op(scope + "Relu", {model.op(scope + "Transpose_1", {x}, {{"perm", Shape{0, 2, 3, 1}}})});
  }
  return model.finish(x);
}

TEST(Explain, KernelsAreNotBlamedForARunThatOtherWorkHasSlowed) {
  NamedModel model;
  const onnx::Source source = model.finish(model.conv("/Conv", model.input({8, 256, 64, 64}), 256, 256));
  const Graph imported = onnx::import_model(source, {});
  const PlanTarget target = testing::h100_target(Precision::fp16);
  const Plan plan = plan_for(optimize_for(imported, target, {}), target, {});
  const auto remedy_if_steps_take = [&](double share_of_the_run) {
    Explanation run = imagined_run(source, {}, 40);
    run.serial_ms = share_of_the_run * run.ms;
    Benchmark& benchmark = run.benchmark.emplace();
    benchmark.compute = benchmark.latency = distribution_of({run.ms});
    benchmark.steps = {{.microseconds = 1e3 * run.serial_ms}};
    run.findings = find_in_plan(run, {imported, plan, target, {}, {}});
    EXPECT_EQ(finding_of(run, "unstable").ms > 0, share_of_the_run < 1);
    return finding_of(run, "far_from_limit").remedy;
  };
  EXPECT_TRUE(remedy_if_steps_take(1).starts_with("Outpace's kernels are slow"));
  EXPECT_EQ(remedy_if_steps_take(0.03), "The timing is too unstable to say why.");
}

TEST(Explain, AProductOfFloat32IsCalledTf32OnlyOnTensorCores) {
  NamedModel model;
  const onnx::Source source = model.finish(model.conv("/Conv", model.input({1, 32, 8, 8}), 32, 32));
  const Graph imported = onnx::import_model(source, {});
  const PlanTarget target = testing::h100_target(Precision::tf32);
  const Plan plan = plan_for(optimize_for(imported, target, {}), target, {});
  const auto product = std::ranges::find_if(plan.steps, &Step::is_anchor) - plan.steps.begin();
  const std::vector<ModelNode> nodes = model_nodes(source, imported);
  EXPECT_EQ(planned_steps(plan, nodes, {}, true).at(product).precision, "tf32");
  EXPECT_EQ(planned_steps(plan, nodes, {}, false).at(product).precision, "fp32");
}

TEST(Explain, NamesStepsAfterTheirMainNodeAndRollsThemUp) {
  const Explanation run = imagined_run(split_sum_model());
  const TimedStep& last = run.steps.back();
  EXPECT_EQ((Names{last.name, last.op, last.module, last.precision}),
            (Names{"/head/Conv_1", "Conv", "head", "fp16"}));
  double total_ms = 0;
  for (const Rollup& module : time_by_module(run.steps, 1)) total_ms += module.ms;
  EXPECT_NEAR(total_ms, run.ms, 1e-9);
  EXPECT_EQ(time_by_op(run.steps)[0].name, "Conv");
  EXPECT_EQ(time_by_op(run.steps)[0].steps, 3);
}

TEST(Explain, TakesModulesFromWeightsWhereNodesAreNumbered) {
  onnx::Source source = examples::conv_model();
  source.graph.initializers[0].name = source.graph.nodes[0].inputs[1] = "stem.conv.weight";
  const std::vector<ModelNode> nodes = model_nodes(source, onnx::import_model(source, {}));
  EXPECT_EQ(nodes[0].module, "stem/conv");
  EXPECT_EQ(nodes[1].module, "stem/conv");
}

TEST(Explain, ScalesOverlappingStepsToTheRun) {
  std::vector<TimedStep> steps(2);
  EXPECT_DOUBLE_EQ(set_times(steps, {{.microseconds = 3000}, {.microseconds = 1000}}, 2), 4);
  EXPECT_DOUBLE_EQ(steps[0].ms, 1.5);
  EXPECT_DOUBLE_EQ(steps[1].ms, 0.5);
}

TEST(Explain, ListsShortSumsThatAreKeptApartAndPredictsTheSaving) {
  const Explanation apart = imagined_run(demo_network(), {kShortReductions}),
                    fused = imagined_run(demo_network());
  const Finding finding = finding_of(apart, "avoidable_traffic");
  EXPECT_EQ(finding.nodes.size(), 6);
  for (const int node : finding.nodes) EXPECT_EQ(apart.nodes[node].op_type, "ReduceSum");
  EXPECT_NEAR(finding.ms / (apart.ms - fused.ms), 1, 0.1);
  EXPECT_EQ(finding_of(fused, "avoidable_traffic").ms, 0);
}

TEST(Explain, ListsTransposesThatAreKeptApartAndPredictsTheSaving) {
  const Explanation apart = imagined_run(channels_last_model(), {kTransposes});
  ASSERT_EQ(apart.findings[0].kind, "avoidable_traffic");
  EXPECT_EQ(names_of(apart.nodes, apart.findings[0].nodes),
            (Names{"/a/Transpose", "/a/Transpose_1", "/b/Transpose", "/b/Transpose_1", "/c/Transpose",
                   "/c/Transpose_1"}));
  EXPECT_NEAR(apart.findings[0].ms / (apart.ms - imagined_run(channels_last_model()).ms), 1, 0.1);
}

TEST(Explain, FindsLaunchesCopiesAndSlowSteps) {
  EXPECT_EQ(imagined_run(demo_network()).findings[0].kind, "launches");
  const Explanation quick = imagined_run(split_sum_model()), slow = imagined_run(split_sum_model(), {}, 5);
  EXPECT_EQ(finding_of(quick, "layout_copy").steps, std::vector{0});
  EXPECT_EQ(finding_of(quick, "far_from_limit").ms, 0);
  EXPECT_EQ(names_of(slow.nodes, slow.findings[0].nodes).front(), "/head/Conv");
  EXPECT_TRUE(std::ranges::is_sorted(slow.findings, std::greater(), &Finding::ms));
}

TEST(Explain, BlamesItsOwnKernelForALongStepAndNotTheBatch) {
  NamedModel model;
  const std::string wide = model.conv("/Conv", model.input({8, 64, 128, 128}), 64, 64);
  const Explanation run = imagined_run(model.finish(wide), {}, 20);
  EXPECT_TRUE(finding_of(run, "far_from_limit").remedy.starts_with("Outpace's kernels are slow"));
}

TEST(Explain, FindsChannelsThatWasteTensorCores) {
  NamedModel model;
  const std::string wide = model.conv("/wide/Conv", model.input({8, 64, 128, 128}), 64, 64);
  const Explanation run =
      imagined_run(model.finish(model.conv("/thin/Conv", model.op("/Relu", {wide}), 64, 9)), {}, 2);
  EXPECT_EQ(names_of(run.nodes, finding_of(run, "channels").nodes), Names{"/thin/Conv"});
}

TEST(Explain, FindsTensorsKeptInFloat32) {
  NamedModel model;
  const std::string powers = model.op("/Exp", {model.conv("/Conv", model.input({8, 64, 128, 128}), 64, 64)});
  const Explanation run = imagined_run(model.finish(model.op("/Softmax", {powers})));
  EXPECT_EQ(finding_of(run, "float32").steps.size(), 2);
}

TEST(Explain, SaysWhyAFusionWasDeclined) {
  NamedModel model;
  const std::string x = model.input({8, 4, 256, 256});
  const std::string shares = model.op("/Softmax", {model.op("/MatMul", {x, x})}, {{"axis", int64_t{2}}});
  const Explanation run = imagined_run(model.finish(model.op("/MatMul_1", {shares, x})));
  EXPECT_TRUE(examples::mentions(finding_of(run, "near_fusion").text, {"the softmax is not over the keys"}));
}

std::vector<Names> matched_names(const onnx::Source& source, const Names& layers) {
  const std::vector<ModelNode> nodes = model_nodes(source, onnx::import_model(source, {}));
  std::vector<Names> names;
  for (const LayerMatch& match : match_layers(layers, source, nodes))
    names.push_back(names_of(nodes, match.nodes));
  return names;
}

TEST(TrtProfile, ReadsEveryFormOfLayerName) {
  const auto match = [](const std::string& layer) { return matched_names(split_sum_model(), {layer})[0]; };
  EXPECT_EQ(match("/head/Conv_1"), Names{"/head/Conv_1"});
  EXPECT_EQ(match("/head/Conv || /head/Conv_1"), (Names{"/head/Conv", "/head/Conv_1"}));
  EXPECT_EQ(match("PWN(PWN(/split/Tanh + (Unnamed Layer* 3) [Shuffle]), /head/Sigmoid)"),
            (Names{"/head/Sigmoid", "/split/Tanh"}));
  EXPECT_EQ(match("/stem_0/Conv+/head/Conv_myl0_12"), (Names{"/head/Conv", "/stem.0/Conv"}));
  EXPECT_EQ(match("{ForeignNode[/split/Reshape.../split/Tanh]}"),
            (Names{"/split/ReduceSum", "/split/Reshape", "/split/Tanh"}));
  EXPECT_EQ(match(split_sum_model().graph.nodes[1].outputs[0] + " copy"), Names{"/stem.0/Relu"});
  EXPECT_EQ(match("/head/Conv_12"), Names{});
}

TEST(TrtProfile, RanksPlantedLayersFirstInTheNamingOfEachRelease) {
  const std::vector<Names> releases = {
      {"/stem.0/Conv + /stem.0/Relu", "/split/ReduceSum", "/split/Tanh", "/head/Conv input reformatter 0",
       "/head/Conv", "/head/Conv_1", "(Unnamed Layer* 9) [Shuffle]"},
      {"/stem.0/Conv + /stem.0/Relu", "/split/ReduceSum", "PWN(/split/Tanh)",
       "Reformatting CopyNode for Input Tensor 0 to /head/Conv + PWN(/head/Sigmoid)",
       "/head/Conv + PWN(/head/Sigmoid)", "/head/Conv_1", "(Unnamed Layer* 9) [Shuffle]"},
      {"/stem_0/Conv_myl0_1", "__myl_ReshSum_myl0_2", "__myl_Tanh_myl0_3", "__myl_MoveCast_myl0_4",
       "/head/Conv_myl0_5", "/head/Conv_1_myl0_6", "__mye324_0_myl0_7"}};
  const std::vector<double> times = {0.8, 2,   0.4, 0.5,
                                     0.5, 0.5, 0.01};  // the reformat is not the second slowest
  for (const Names& names : releases) {
    SCOPED_TRACE(names[3]);
    std::vector<ProfiledLayer> layers;
    for (size_t i = 0; i < names.size(); ++i) layers.push_back({names[i], times[i]});
    const Explanation result = explain_trt_profile("model", split_sum_model(), {}, Precision::fp16, layers);
    ASSERT_GE(result.findings.size(), 2);
    EXPECT_EQ(names_of(result.nodes, result.findings[0].nodes), Names{"/split/ReduceSum"});
    EXPECT_TRUE(examples::mentions(result.findings[0].remedy, {"'outpace simplify' removes"}));
    EXPECT_EQ(result.findings[1].kind, "reformat");
    EXPECT_EQ(result.findings[1].steps, std::vector{3});
    EXPECT_EQ(result.unmapped.back(), 6);
    EXPECT_TRUE(examples::mentions(text_report(result, false), {"Not mapped", names[6]}));
  }
}

TEST(TrtProfile, KnowsWhichTransposesCancel) {
  const Explanation result =
      explain_trt_profile("model", channels_last_model(), {}, Precision::fp32,
                          {{"/a/Transpose", 1}, {"/a/Conv", 1}, {"/a/Transpose_1", 1}, {"/b/Transpose", 1}});
  EXPECT_EQ(names_of(result.nodes, finding_of(result, "cancelling_transposes").nodes),
            (Names{"/a/Transpose_1", "/b/Transpose"}));
}

TEST(Diff, CallsScatterNoiseAndAShiftReal) {
  std::vector<double> a, scattered, shifted;
  for (int round = 0; round < 20; ++round) {
    a.push_back(1 + 0.02 * round);  // a clock that drifts
    scattered.push_back(a.back() * (1 + 0.05 * std::sin(round)));
    shifted.push_back(scattered.back() * 1.1);
  }
  scattered[3] = shifted[3] = 50;
  EXPECT_TRUE(compare_rounds(a, scattered).is_noise());
  const PairedTimes times = compare_rounds(a, shifted);
  EXPECT_FALSE(times.is_noise());
  EXPECT_LT(times.low, 1.1);
  EXPECT_GT(times.high, 1.1);
}

TEST(Diff, TakesTheMediansIntervalFromOrderStatistics) {
  std::vector<double> ranks;
  for (int rank = 1; rank <= 20; ++rank) ranks.push_back(rank);
  const PairedTimes times = compare_rounds(std::vector(20, 1.0), ranks);
  EXPECT_EQ(std::pair(times.low, times.high), std::pair(6.0, 15.0));
}

TEST(Diff, BlamesOnlyTheStepsThatChanged) {
  const auto model_with = [](bool planted) {
    NamedModel model;
    std::string x = model.op("/a/Relu", {model.conv("/a/Conv", model.input({8, 64, 64, 64}), 64, 64)});
    if (planted) x = model.op("/planted/Relu", {model.conv("/planted/Conv", x, 64, 64)});
    return imagined_run(model.finish(model.conv("/b/Conv", x, 64, 64))).steps;
  };
  EXPECT_TRUE(changed_steps(model_with(false), model_with(false)).empty());
  const std::vector<StepChange> changes = changed_steps(model_with(false), model_with(true));
  ASSERT_EQ(changes.size(), 1);
  EXPECT_EQ((Names{changes[0].module, changes[0].op}), (Names{"planted", "Conv"}));
  EXPECT_EQ(std::pair(changes[0].a_steps, changes[0].b_steps), std::pair(0, 1));
}

}  // namespace
}  // namespace outpace
