#include <limits>

#include "onnx/harness.h"

namespace outpace::onnx {
namespace {

constexpr int64_t kYes = 1;
constexpr int64_t kNo = 0;
constexpr double kEndless = std::numeric_limits<double>::infinity();

Tensor typed(DType dtype, const Numbers& values) { return Tensor::of(dtype, {std::ssize(values)}, values); }
Tensor row(const Numbers& values) { return typed(DType::f32, values); }

TEST(OnnxOps, ModTakesTheSignOfTheDivisorUnlessFmod) {
  OneNode node = {"Mod", {integers({-7, 7, -6}), integers({3, -3, 3})}};
  EXPECT_TRUE(holds(node.result(), {3}, {2, -2, 0}));
  node.attributes["fmod"] = kYes;
  EXPECT_TRUE(holds(node.result(), {3}, {-1, 1, 0}));
}

TEST(OnnxOps, PowKeepsAFractionalExponentOfIntegers) {
  const Tensor y = OneNode{"Pow", {integers({9, 16}), row({0.5})}}.result();
  EXPECT_EQ(y.dtype(), DType::i64);
  EXPECT_TRUE(holds(y, {2}, {3, 4}));
}

TEST(OnnxOps, ClipReadsItsBoundsAsItsOpsetSays) {
  EXPECT_TRUE(holds(OneNode{"Clip", {counting({3})}, {{"min", 1.0F}}, 9}.result(), {3}, {1, 1, 2}));
  EXPECT_TRUE(holds(OneNode{"Clip", {counting({3}), std::nullopt, reals({}, {1})}}.result(), {3}, {0, 1, 1}));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, {"'min'"}, [] {
    OneNode{"Clip", {counting({3})}, {{"min", 1.0F}}}.result();
  }));
}

TEST(OnnxOps, SoftmaxSpansTheTrailingAxesBeforeOpset13) {
  OneNode node = {"Softmax", {Tensor::zeros(DType::f32, {1, 2, 2})}, {{"axis", int64_t{1}}}, 12};
  EXPECT_TRUE(holds(node.result(), {1, 2, 2}, Numbers(4, 0.25)));
  node.opset = 13;
  EXPECT_TRUE(holds(node.result(), {1, 2, 2}, Numbers(4, 0.5)));
}

TEST(OnnxOps, SliceClampsBoundsAndStepsOfAnySize) {
  constexpr int64_t kMost = std::numeric_limits<int64_t>::max();
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  const auto cut = [](int64_t start, int64_t end, int64_t step) {
    return OneNode{"Slice",
                   {counting({5}), integers({start}), integers({end}), std::nullopt, integers({step})}}
        .result();
  };
  EXPECT_TRUE(holds(cut(kMost, kLeast, -2), {3}, {4, 2, 0}));
  EXPECT_TRUE(holds(cut(kLeast, kMost, kMost), {1}, {0}));
  EXPECT_TRUE(holds(cut(-2, kLeast, kLeast), {1}, {3}));
  EXPECT_TRUE(holds(cut(3, 1, 1), {0}, {}));
}

TEST(OnnxOps, PadRepeatsOrCrops) {
  const auto padded = [](const std::string& mode, const Shape& pads) {
    return OneNode{"Pad", {row({1, 2, 3}), integers(pads)}, {{"mode", mode}}}.result();
  };
  EXPECT_TRUE(holds(padded("reflect", {3, 1}), {7}, {2, 3, 2, 1, 2, 3, 2}));
  EXPECT_TRUE(holds(padded("edge", {-1, 2}), {4}, {2, 3, 3, 3}));
  EXPECT_TRUE(holds(padded("wrap", {1, 1}), {5}, {3, 1, 2, 3, 1}));
  EXPECT_TRUE(holds(padded("constant", {1, -2}), {2}, {0, 1}));
  EXPECT_TRUE(holds(padded("constant", {-4, 3}), {2}, {0, 0}));
}

TEST(OnnxOps, ViewsRearrangeElements) {
  EXPECT_TRUE(holds(OneNode{"Tile", {counting({2, 1}), integers({2, 2})}}.result(), {4, 2},
                    {0, 0, 1, 1, 0, 0, 1, 1}));
  EXPECT_TRUE(holds(OneNode{"Split", {counting({5})}, {{"num_outputs", int64_t{2}}}, 18, 2}.results()[1], {2},
                    {3, 4}));
  EXPECT_TRUE(holds(OneNode{"Reshape", {counting({0, 4}), integers({3, 0})}, {{"allowzero", kYes}}}.result(),
                    {3, 0}, {}));
  OneNode shuffle = {"DepthToSpace", {counting({1, 8, 1, 1})}, {{"blocksize", int64_t{2}}}};
  EXPECT_TRUE(holds(shuffle.result(), {1, 2, 2, 2}, {0, 2, 4, 6, 1, 3, 5, 7}));
  shuffle.attributes["mode"] = std::string("CRD");
  EXPECT_TRUE(holds(shuffle.result(), {1, 2, 2, 2}, {0, 1, 2, 3, 4, 5, 6, 7}));
}

TEST(OnnxOps, ReductionsHandleEmptyAxesAndInfinities) {
  EXPECT_TRUE(holds(OneNode{"ReduceSumSquare", {counting({3})}, {{"noop_with_empty_axes", kYes}}}.result(),
                    {3}, {0, 1, 4}));
  EXPECT_TRUE(holds(OneNode{"ReduceMax", {counting({0})}, {{"keepdims", kNo}}}.result(), {}, {-kEndless}));
  const Tensor extremes = reals({2, 2}, {1000, 1000, -kEndless, -kEndless});
  EXPECT_TRUE(holds(OneNode{"ReduceLogSumExp", {extremes, integers({1})}}.result(), {2, 1},
                    {1000 + std::log(2), -kEndless}));
  EXPECT_TRUE(holds(OneNode{"ReduceL2", {typed(DType::f16, {3000, 4000})}}.result(), {1}, {5000}));
}

TEST(OnnxOps, TiesGoToTheFirstPositionUnlessToldOtherwise) {
  const Tensor x = row({5, -kEndless, 5, -kEndless});
  EXPECT_TRUE(holds(OneNode{"ArgMax", {x}}.result(), {1}, {0}));
  EXPECT_TRUE(holds(OneNode{"ArgMin", {x}, {{"select_last_index", kYes}}}.result(), {1}, {3}));
  EXPECT_TRUE(holds(OneNode{"TopK", {x, integers({4})}, {}, 21, 2}.results()[1], {4}, {0, 2, 1, 3}));
}

TEST(OnnxOps, CumSumRunsEitherWay) {
  OneNode node = {"CumSum", {row({1, 2, 3, 4, 5}), integer(0)}};
  EXPECT_TRUE(holds(node.result(), {5}, {1, 3, 6, 10, 15}));
  node.attributes = {{"reverse", kYes}, {"exclusive", kYes}};
  EXPECT_TRUE(holds(node.result(), {5}, {14, 12, 9, 5, 0}));
}

TEST(OnnxOps, RangeIsExactForLargeIntegers) {
  const int64_t start = (int64_t{1} << 60) + 1;
  EXPECT_EQ(
      (OneNode{"Range", {integer(start), integer(start - 5), integer(-2)}, {}, 21, 1, 0}.result().integers()),
      (Shape{start, start - 2, start - 4}));
}

TEST(OnnxOps, GathersCountFromTheEndAndRejectKnownBadIndices) {
  const Tensor indices = Tensor::of_integers({2, 1}, {-1, 0});
  EXPECT_TRUE(holds(OneNode{"GatherElements", {counting({2, 3}), indices}, {{"axis", int64_t{1}}}}.result(),
                    {2, 1}, {2, 3}));
  EXPECT_TRUE(
      holds(OneNode{"GatherND", {counting({2, 2, 2}), indices}, {{"batch_dims", int64_t{1}}}}.result(),
            {2, 2}, {2, 3, 4, 5}));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, {"index 3"}, [] {
    OneNode{"Gather", {counting({3}), integer(3)}}.result();
  }));
}

TEST(OnnxOps, ScatterCombinesRepeatedIndicesWhetherKnownOrNot) {
  for (const int variable_inputs : {1, 2}) {
    const AttributeMap adding = {{"reduction", std::string("add")}};
    const OneNode elements = {
        "ScatterElements", {counting({3}), integers({-1, 0, 2}), row({10, 20, 30})}, adding, 21, 1,
        variable_inputs};
    EXPECT_TRUE(holds(elements.result(), {3}, {20, 1, 42}));
    const OneNode tuples = {"ScatterND", {counting({2, 2}), Tensor::of_integers({1, 2}, {1, -2}), row({9})},
                            {},          21,
                            1,           variable_inputs};
    EXPECT_TRUE(holds(tuples.result(), {2, 2}, {0, 1, 9, 3}));
  }
}

TEST(OnnxOps, EinsumTakesDiagonalsSumsAndBatches) {
  const auto einsum = [](const std::string& equation, std::vector<std::optional<Tensor>> operands) {
    return OneNode{"Einsum", std::move(operands), {{"equation", equation}}}.result();
  };
  EXPECT_TRUE(holds(einsum("ii", {counting({3, 3})}), {}, {12}));
  EXPECT_TRUE(holds(einsum("ba", {counting({2, 2})}), {2, 2}, {0, 2, 1, 3}));
  EXPECT_TRUE(holds(einsum("...i, ...i -> ...", {counting({2, 2}), row({1, 10})}), {2}, {10, 32}));
  EXPECT_TRUE(
      holds(einsum("i,ij,k->kj", {row({1, 2}), counting({2, 2}), row({1, -1})}), {2, 2}, {4, 7, -4, -7}));
}

TEST(OnnxOps, NormalizationsPlaceTheirParameters) {
  const Tensor x = reals({1, 2, 2}, {1, 3, 10, 30});
  const AttributeMap exact = {{"epsilon", 0.0F}};
  EXPECT_TRUE(
      holds(OneNode{"BatchNormalization", {x, row({1, 2}), row({0, 5}), row({1, 10}), row({4, 100})}, exact}
                .result(),
            {1, 2, 2}, {0, 1, 5, 9}));
  EXPECT_TRUE(holds(OneNode{"InstanceNormalization", {x, row({1, 2}), row({0, 5})}, exact}.result(),
                    {1, 2, 2}, {-1, 1, 3, 7}));
  const std::vector<Tensor> layer =
      OneNode{"LayerNormalization", {x, row({1, 2}), row({0, 5})}, exact, 17, 3}.results();
  EXPECT_TRUE(holds(layer[0], {1, 2, 2}, {-1, 7, -1, 7}));
  EXPECT_TRUE(holds(layer[2], {1, 2, 1}, {1, 0.1}));
  const OneNode per_group = {"GroupNormalization",
                             {reals({1, 2, 1}, {1, 3}), row({2}), row({5})},
                             {{"epsilon", 0.0F}, {"num_groups", int64_t{1}}},
                             18};
  EXPECT_TRUE(holds(per_group.result(), {1, 2, 1}, {3, 7}));
}

TEST(OnnxOps, QuantizationRoundsBeforeItShiftsAndSaturates) {
  const OneNode node = {"QuantizeLinear", {row({1, 3, 1000, -1000}), row({2}), typed(DType::i8, {1})}};
  EXPECT_TRUE(holds(node.result(), {4}, {1, 3, 127, -128}));
  const OneNode product = {"MatMulInteger",
                           {typed(DType::u8, {255, 0}).reshaped({1, 2}),
                            typed(DType::u8, {255, 255}).reshaped({2, 1}), typed(DType::u8, {1})}};
  EXPECT_TRUE(holds(product.result(), {1, 1}, {253 * 255}));
}

TEST(OnnxOps, PackedWeightsAreDequantizedByBlock) {
  SourceBuilder model;
  model.output("y", model.op("DequantizeLinear", {"packed", model.constant(row({1, 10}))},
                             {{"axis", int64_t{0}}, {"block_size", int64_t{2}}}));
  Source source = model.finish();
  source.graph.initializers.push_back({"packed", ElementType::i4, {3}, typed(DType::u8, {0x78, 0x0f})});
  EXPECT_TRUE(holds(run(source, {})[0], {3}, {-8, 7, -10}));
}

TEST(OnnxOps, CastsThroughFloat8RoundToItsNumbers) {
  const auto through = [](ElementType type, int64_t saturate) {
    SourceBuilder model;
    const auto narrow = model.op("Cast", {model.input("x", DType::f32, {4})},
                                 {{"to", static_cast<int64_t>(type)}, {"saturate", saturate}});
    model.output("y", model.op("Cast", {narrow}, {{"to", static_cast<int64_t>(ElementType::f32)}}));
    return run(model.finish(), {row({17, 19, 0.0011, -1e6})})[0];
  };
  EXPECT_TRUE(holds(through(ElementType::f8e4m3fn, kYes), {4}, {16, 20, 0x1p-9, -448}));
  EXPECT_TRUE(holds(through(ElementType::f8e5m2, kNo), {4}, {16, 20, 0x1.4p-10, -kEndless}));
}

TEST(OnnxOps, AttentionIsCausalAfterItsPastAndZeroWhereAllIsMasked) {
  const Tensor zeros = Tensor::zeros(DType::f32, {1, 1, 2, 1});
  const Tensor values = reals({1, 1, 2, 1}, {4, 9});
  const OneNode cached = {
      "Attention",
      {zeros, zeros, values, std::nullopt, reals({1, 1, 1, 1}, {0}), reals({1, 1, 1, 1}, {2})},
      {{"is_causal", kYes}}};
  EXPECT_TRUE(holds(cached.result(), {1, 1, 2, 1}, {3, 5}));
  const OneNode masked = {"Attention",
                          {zeros, zeros, values, Tensor::of(DType::boolean, {2, 2}, {0, 0, 0, 1})}};
  EXPECT_TRUE(holds(masked.result(), {1, 1, 2, 1}, {0, 9}));
}

TEST(OnnxOps, RotaryEmbeddingPairsHalvesOrNeighbours) {
  OneNode quarter_turn = {
      "RotaryEmbedding",
      {reals({1, 1, 1, 4}, {1, 2, 3, 4}), reals({1, 1, 2}, {0, 0}), reals({1, 1, 2}, {1, 1})}};
  EXPECT_TRUE(holds(quarter_turn.result(), {1, 1, 1, 4}, {-3, -4, 1, 2}));
  quarter_turn.attributes["interleaved"] = kYes;
  EXPECT_TRUE(holds(quarter_turn.result(), {1, 1, 1, 4}, {-2, 1, -4, 3}));
}

TEST(OnnxOps, ARecurrenceRunsBothWaysWithinEachSequencesLength) {
  const Tensor ones = reals({2, 1, 1}, {1, 1});
  const OneNode sums = {"RNN",
                        {reals({3, 1, 1}, {1, 2, 4}), ones, ones, std::nullopt, typed(DType::i32, {2})},
                        {{"direction", std::string("bidirectional")},
                         {"activations", std::vector<std::string>{"Relu", "Relu"}}},
                        21,
                        2};
  EXPECT_TRUE(holds(sums.results()[0], {3, 2, 1, 1}, {1, 3, 3, 2, 0, 0}));
  EXPECT_TRUE(holds(sums.results()[1], {2, 1, 1}, {3, 3}));
}

TEST(OnnxOps, GatesAreInOnnxOrder) {
  const Tensor one = reals({1, 1, 1}, {1});
  const OneNode lstm = {"LSTM",
                        {one, reals({1, 4, 1}, {2, 3, 5, 7}), reals({1, 4, 1}, {0, 0, 0, 0}), std::nullopt,
                         std::nullopt, std::nullopt, one},
                        {{"activations", std::vector<std::string>(3, "Relu")}}};
  EXPECT_TRUE(holds(lstm.result(), {1, 1, 1, 1}, {3 * (5 + 2 * 7)}));
  OneNode gru = {"GRU",
                 {one, reals({1, 3, 1}, {0.5, 3, 5}), reals({1, 3, 1}, {0, 0, 1}),
                  reals({1, 6}, {0, 0, 0, 0, 0, 10}), std::nullopt, one},
                 {{"activations", std::vector<std::string>(2, "Relu")}}};
  EXPECT_TRUE(holds(gru.result(), {1, 1, 1, 1}, {0.5 * (5 + 3 + 10) + 0.5}));
  gru.attributes["linear_before_reset"] = kYes;
  EXPECT_TRUE(holds(gru.result(), {1, 1, 1, 1}, {0.5 * (5 + 3 * 11) + 0.5}));
}

TEST(OnnxOps, HalfASpectrumGivesBackTheSignal) {
  const Tensor spectrum = OneNode{"DFT", {reals({1, 4, 1}, {1, 2, 3, 5})}, {{"onesided", kYes}}}.result();
  EXPECT_TRUE(holds(spectrum, {1, 3, 2}, {11, 0, -2, 3, -3, 0}));
  EXPECT_TRUE(holds(OneNode{"DFT", {spectrum}, {{"onesided", kYes}, {"inverse", kYes}}}.result(), {1, 4, 1},
                    {1, 2, 3, 5}));
}

}  // namespace
}  // namespace outpace::onnx
