#include <algorithm>

#include "onnx/harness.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

std::vector<Kind> kinds_in(const Graph& graph) {
  std::vector<Kind> kinds;
  for (const Node& node : graph.nodes) kinds.push_back(node.kind);
  return kinds;
}

Subgraph branch_of(const std::string& op_type, const std::string& prefix) {
  SourceBuilder branch(21, prefix);
  branch.output(prefix + "result", branch.op(op_type, {"x"}));
  return branch.subgraph();
}

TEST(OnnxImporter, ShapeArithmeticFoldsAway) {
  SourceBuilder model;
  const auto x = model.input("x", DType::f32, {"n", "h", "w"});
  const auto extent = [&](int64_t axis) {
    return model.op("Gather", {model.op("Shape", {x}), model.integers({axis})});
  };
  const auto shape =
      model.op("Concat", {extent(0), model.op("Mul", {extent(1), extent(-1)})}, {{"axis", int64_t{0}}});
  model.output("y", model.op("Reshape", {x, shape}));
  const Graph graph = import_model(model.finish(), {{"x", {2, 3, 5}}});
  EXPECT_EQ(kinds_in(graph), (std::vector{Kind::input, Kind::reshape}));
  EXPECT_EQ(graph[1].shape, (Shape{2, 15}));
  EXPECT_EQ(graph.origins[graph[1].origins.at(0)].op_type, "Reshape");
}

TEST(OnnxImporter, WeightsAreNeitherCopiedNorFolded) {
  const Tensor weights = counting({64, 64});
  const Graph graph =
      import_model(OneNode{"Gemm", {counting({2, 64}), weights}, {{"transB", int64_t{1}}}}.source(), {});
  EXPECT_EQ(kinds_in(graph), (std::vector{Kind::input, Kind::constant, Kind::permute, Kind::matmul}));
  EXPECT_EQ(graph[1].as<Tensor>().bytes(), weights.bytes());
}

TEST(OnnxImporter, EvenlySpacedIndicesAreAView) {
  const OneNode node = {"Gather", {counting({7}), integers({-1, 4, 2})}};
  EXPECT_EQ(kinds_in(import_model(node.source(), {})), (std::vector{Kind::input, Kind::slice}));
  EXPECT_TRUE(holds(node.result(), {3}, {6, 4, 2}));
}

TEST(OnnxImporter, ShapesComeFromTheCallerOrFromSymbols) {
  SourceBuilder model;
  model.output(
      "y", model.op("Add", {model.input("a", DType::f32, {"n", 3}), model.input("b", DType::f32, {"n", 1})}));
  const Source source = model.finish();
  EXPECT_EQ(resolve_shapes(source, {{"a", {5, 3}}}).at("b"), (Shape{5, 1}));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, {"'a'", "[n, 3]", "--shape a:1x3"},
                         [&] { import_model(source, {}); }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, {"5x4", "[n, 3]"}, [&] {
    import_model(source, {{"a", {5, 4}}});
  }));
  EXPECT_TRUE(fails_with(ErrorKind::bad_input, {"'c'", "'a', 'b'"}, [&] {
    import_model(source, {{"c", {1}}});
  }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, {"node 'Add_0' (Add)", "float32 5x3"}, [&] {
    import_model(source, {{"a", {5, 3}}, {"b", {2, 1}}});
  }));
}

TEST(OnnxImporter, NodesMayBeUnsortedAndInitializersListedAsInputs) {
  SourceBuilder model;
  const auto weight = model.input(model.constant(reals({1}, {10})), DType::f32, {1});
  model.output("y", model.op("Neg", {model.op("Add", {model.input("x", DType::f32, {2}), weight})}));
  Source source = model.finish();
  std::reverse(source.graph.nodes.begin(), source.graph.nodes.end());
  EXPECT_EQ(declared_inputs(source).size(), 1);
  EXPECT_TRUE(holds(run(source, {counting({2})})[0], {2}, {-10, -11}));

  source.graph.nodes.back().inputs[0] = "y";
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, {"cycle"}, [&] { import_model(source, {}); }));
  source.graph.nodes.back().inputs[0] = "nowhere";
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, {"'nowhere'"}, [&] { import_model(source, {}); }));
}

TEST(OnnxImporter, AllUnsupportedNodesAreListedAtOnce) {
  SourceBuilder model;
  const auto x = model.input("x", DType::f32, {2});
  model.op("Unneeded", {x});
  model.output("a", model.op("Second", {model.op("Relu", {model.op("First", {x})})}));
  model.output("b", model.op("Gelu", {x}, {{"approximate", std::string("cubic")}}));
  model.output("c", model.op("Relu", {x}, {{"slope", 1.0F}}));
  model.output("d", model.op("Reshape", {x, model.input("shape", DType::i64, {1})}));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported,
                         {"5 unsupported nodes", "First", "Second", "'cubic'", "'slope'", "'shape'"},
                         [&] { import_model(model.finish(), {}); }));
  EXPECT_EQ(unsupported_nodes(model.finish()).size(), 2);
}

TEST(OnnxImporter, OpsetsOutsideTheKnownRangeAreRefused) {
  for (const int opset : {-1, 99}) {
    EXPECT_TRUE(fails_with(ErrorKind::unsupported, {"opset " + std::to_string(opset)}, [&] {
      OneNode{"Dropout", {counting({1})}, {}, opset}.result();
    }));
  }
}

TEST(OnnxImporter, AnOldAttributeServesOnlyInItsOwnOpsets) {
  const auto sum = [](int opset) {
    return OneNode{"Add", {counting({2}), counting({2})}, {{"broadcast", int64_t{1}}}, opset}.result();
  };
  EXPECT_TRUE(holds(sum(6), {2}, {0, 2}));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, {"'broadcast'", "opset 7"}, [&] { sum(7); }));
}

TEST(OnnxImporter, OnlyTheTakenBranchOfAKnownConditionIsImported) {
  SourceBuilder model;
  const auto size = model.op("Size", {model.input("x", DType::f32, {"n"})});
  const auto is_pair = model.op("Equal", {size, model.constant(integer(2))});
  model.output("y", model.op("If", {is_pair},
                             {{"then_branch", branch_of("Neg", "then_")},
                              {"else_branch", branch_of("Unknown", "else_")}}));
  EXPECT_TRUE(holds(run(model.finish(), {reals({2}, {1, 2})})[0], {2}, {-1, -2}));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, {"1 unsupported node:", "Unknown"},
                         [&] { run(model.finish(), {counting({3})}); }));
}

TEST(OnnxImporter, ARunTimeConditionSelectsBetweenBranchesOfOneShape) {
  SourceBuilder model;
  const auto positive =
      model.op("Greater", {model.input("x", DType::f32, {1}), model.constant(reals({}, {0}))});
  model.output("y", model.op("If", {positive},
                             {{"then_branch", branch_of("Sqrt", "then_")},
                              {"else_branch", branch_of("Neg", "else_")}}));
  EXPECT_TRUE(holds(run(model.finish(), {reals({1}, {9})})[0], {1}, {3}));
  EXPECT_TRUE(holds(run(model.finish(), {reals({1}, {-9})})[0], {1}, {9}));
}

// Doubles x until the iteration `last` is done, and also collects each result.
Source doubling_loop(int64_t trips, int64_t last) {
  SourceBuilder body(21, "body_");
  const auto iteration = body.input("iteration", DType::i64, {});
  body.input("proceed", DType::boolean, {});
  const auto doubled = body.op("Add", {body.input("carried", DType::f32, {1}), "carried"});
  body.output("again", body.op("Less", {iteration, body.constant(integer(last))}), DType::boolean);
  body.output("next", doubled);
  body.output("collected", doubled);
  SourceBuilder model;
  const std::vector<std::string> inputs = {model.constant(integer(trips)),
                                           model.constant(Tensor::of(DType::boolean, {}, {1})),
                                           model.input("x", DType::f32, {1})};
  for (const std::string& name : model.op_with_outputs(2, "Loop", inputs, {{"body", body.subgraph()}}))
    model.output(name, name);
  return model.finish();
}

TEST(OnnxImporter, LoopsUnrollUntilTheirCountOrCondition) {
  EXPECT_TRUE(holds(run(doubling_loop(3, 100), {reals({1}, {1})})[1], {3, 1}, {2, 4, 8}));
  EXPECT_TRUE(holds(run(doubling_loop(100, 1), {reals({1}, {1})})[0], {1}, {4}));
  EXPECT_TRUE(holds(run(doubling_loop(0, 1), {reals({1}, {1})})[0], {1}, {1}));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, {"unroll"},
                         [] { import_model(doubling_loop(1 << 30, 1 << 30), {}); }));
}

TEST(OnnxImporter, ScanFollowsItsAxesAndDirections) {
  SourceBuilder body(21, "body_");
  const auto state = body.input("state", DType::f32, {2});
  const auto sum = body.op("Add", {state, body.input("element", DType::f32, {2})});
  body.output("next", sum);
  body.output("collected", sum);
  const OneNode scan = {"Scan",
                        {reals({2}, {0, 0}), counting({2, 3})},
                        {{"body", body.subgraph()},
                         {"num_scan_inputs", int64_t{1}},
                         {"scan_input_axes", Shape{1}},
                         {"scan_input_directions", Shape{1}},
                         {"scan_output_axes", Shape{-1}}},
                        21,
                        2};
  EXPECT_TRUE(holds(scan.results()[1], {2, 3}, {2, 3, 3, 5, 9, 12}));
}

TEST(OnnxImporter, SequencesExistOnlyDuringTheImport) {
  SourceBuilder model;
  const auto rows =
      model.op("SplitToSequence", {model.input("x", DType::f32, {3, 2})}, {{"keepdims", int64_t{0}}});
  const auto last = model.op("SequenceAt", {rows, model.constant(integer(-1))});
  const auto rotated =
      model.op("SequenceInsert", {model.op("SequenceErase", {rows}), last, model.constant(integer(0))});
  model.output("y", model.op("ConcatFromSequence", {rotated}, {{"axis", int64_t{0}}}));
  EXPECT_TRUE(holds(run(model.finish(), {counting({3, 2})})[0], {6}, {4, 5, 0, 1, 2, 3}));
}

TEST(OnnxImporter, FunctionsAreInlinedWithTheirCallersAttributes) {
  SourceBuilder model;
  const auto x = model.input("x", DType::f32, {1});
  model.output("given", model.op("Leak", {x}, {{"slope", 3.0F}}));
  model.output("default", model.op("Leak", {x}));
  Source source = model.finish();
  const SourceNode leaky = {"LeakyRelu", {"in"}, {"out"}, {{"alpha", AttributeReference{"slope", 1}}}};
  source.functions.push_back(
      {"Leak", "", "", {{"", 21}}, {}, {{"slope", 0.5F}}, {"", {leaky}, {}, {{"in"}}, {{"out"}}}});
  const std::vector<Tensor> results = run(source, {reals({1}, {-2})});
  EXPECT_TRUE(holds(results[0], {1}, {-6}));
  EXPECT_TRUE(holds(results[1], {1}, {-1}));

  source.functions[0].body.nodes[0].op_type = "Leak";
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, {"recursive"}, [&] { import_model(source, {}); }));
}

// Whatever its operands, an operator builds a valid graph or blames the model.
TEST(OnnxImporter, UnfitOperandsNeverBreakAnOperator) {
  std::mt19937 random(2);
  const auto pick = [&](int count) { return static_cast<int64_t>(random() % count); };
  const AttributeMap plausible = {
      {"axis", int64_t{1}},           {"kernel_shape", Shape{2}},  {"blocksize", int64_t{2}},
      {"size", int64_t{2}},           {"num_groups", int64_t{1}},  {"equation", std::string("ij,j...")},
      {"sampling_ratio", int64_t{1}}, {"q_num_heads", int64_t{1}}, {"kv_num_heads", int64_t{1}}};
  for (const auto& entry : op_tables().at("")) {
    const std::string op_type(entry.first);
    for (int trial = 0; trial < 100; ++trial) {
      OneNode node = {op_type, {}, trial % 2 == 0 ? plausible : AttributeMap{}, trial % 4 == 1 ? 9 : 25,
                      1,       0};
      for (int64_t count = pick(6); count > 0; --count) {
        Shape shape(pick(5));
        for (int64_t& extent : shape) extent = pick(3);
        node.inputs.emplace_back(
            random_reals(shape, random).converted(pick(3) == 0 ? DType::i64 : DType::f32));
      }
      try {
        node.results();
      } catch (const Error& error) {
        ASSERT_TRUE(error.kind() == ErrorKind::invalid_model || error.kind() == ErrorKind::unsupported)
            << op_type << ": " << error.what();
      }
    }
  }
}

}  // namespace
}  // namespace outpace::onnx
