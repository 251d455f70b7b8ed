#include <cmath>
#include <functional>

#include "passes/fixture.h"

namespace outpace {
namespace {

using Formula = std::function<Value(Value)>;

void expect_outline(const std::string& outline, const std::vector<Formula>& spellings) {
  for (size_t index = 0; index < spellings.size(); ++index) {
    Model m;
    EXPECT_EQ(m.optimized({spellings[index](m.input({3, 16}))}), outline) << "spelling " << index;
  }
}

Value erf_gate(Value x) { return call(Op::erf, x / 1.41421356); }

TEST(Recognition, Gelu) {
  expect_outline("gelu", {[](Value x) { return x * (erf_gate(x) + 1.0) * 0.5; },
                          [](Value x) { return (erf_gate(x) + 1.0) * (x / 2.0); },
                          [](Value x) { return x * ((call(Op::erf, x * 0.707107) + 1.0) * 0.5); },
                          [](Value x) { return x * (erf_gate(x) * 0.5 + 0.5); },
                          [](Value x) { return x * 0.5 + erf_gate(x) * (x * 0.5); }});
}

TEST(Recognition, TanhGelu) {
  expect_outline(
      "gelu_tanh",
      {[](Value x) { return x * 0.5 * (call(Op::tanh, (x + power(x, 3) * 0.044715) * 0.7978846) + 1.0); },
       [](Value x) { return x * 0.5 * (call(Op::tanh, x * 0.7978846 * (x * 0.044715 * x + 1.0)) + 1.0); },
       [](Value x) { return x * call(Op::sigmoid, x * (x * x * 0.07135482 + 1.5957691)); }});
}

TEST(Recognition, LookalikesOfGeluKeepTheirValues) {
  expect_outline("mul gelu mul", {[](Value x) { return x * (call(Op::erf, x) + 1.0); }});
  expect_outline("div erf add mul", {[](Value x) { return x * (erf_gate(x) + 2.0); }});
  expect_outline("sigmoid mul", {[](Value x) { return x * call(Op::sigmoid, x); }});
}

Value relu6_gate(Value x) { return minimum(relu(x + 3.0), 6); }

TEST(Recognition, HardSwish) {
  expect_outline("mul add max min mul", {[](Value x) { return x * minimum(relu(x * (1.0 / 6) + 0.5), 1); },
                                         [](Value x) { return x * relu6_gate(x) / 6.0; },
                                         [](Value x) { return relu6_gate(x) / 6.0 * x; }});
}

Value centered(Value x) { return x - mean(x, {1}); }
Value variance_of(Value x) { return mean(power(centered(x), 2), {1}); }
Value deviation_of(Value x) { return call(Op::sqrt, variance_of(x) + 0.01); }

TEST(Recognition, Norm) {
  const auto moments = [](Value x) { return relu(mean(x * x, {1}) - power(mean(x, {1}), 2)); };
  expect_outline("norm", {[](Value x) { return centered(x) / deviation_of(x); },
                          [](Value x) { return (1.0 / deviation_of(x)) * centered(x); },
                          [](Value x) { return centered(x) * power(variance_of(x) + 0.01, -0.5); },
                          [&](Value x) { return centered(x) / call(Op::sqrt, moments(x) + 0.01); },
                          [](Value x) { return x * power(mean(x * x, {1}) + 0.01, -0.5); }});
}

TEST(Recognition, NormWithItsGainInside) {
  for (int spelling = 0; spelling < 3; ++spelling) {
    Model m;
    const Value x = m.input({3, 16}), gain = m.weights({16}), bias = m.weights({16});
    const Value scale = 1.0 / deviation_of(x) * gain;
    const Value spellings[] = {gain * centered(x) / deviation_of(x) + bias, centered(x) * scale + bias,
                               x * scale + (bias - mean(x, {1}) * scale)};
    EXPECT_EQ(m.optimized({spellings[spelling]}), "norm mul add") << spelling;
  }
}

TEST(Recognition, NormAndGeluInHalfPrecision) {
  Model m;
  m.tolerance = 3e-3;  // the spelled-out form rounds after every step
  const Value x = cast(m.input({3, 24}), DType::f16), normalized = centered(x) / deviation_of(x);
  EXPECT_EQ(m.optimized({normalized * (erf_gate(normalized) + 1.0) * 0.5}), "cast norm gelu");
}

TEST(Recognition, AnUnbiasedVarianceScalesTheNorm) {
  expect_outline("norm mul", {[](Value x) {
                   return centered(x) /
                          call(Op::sqrt, reduce(Op::add, power(centered(x), 2), {1}) / 15.0 + 0.01);
                 }});
}

TEST(Recognition, AMeanOverOtherAxesStaysOutsideTheNorm) {
  Model m;
  const Value x = m.input({3, 16}), shifted = x - mean(x, {0});
  m.optimized({shifted / call(Op::sqrt, mean(shifted * shifted, {1}) + 0.01)});
  EXPECT_FALSE(m.first(Kind::norm).as<Norm>().centered);
}

TEST(Recognition, Softmax) {
  const auto powers = [](Value x) { return call(Op::exp, x - reduce(Op::max, x, {1})); };
  expect_outline("softmax", {[&](Value x) { return powers(x) / reduce(Op::add, powers(x), {1}); },
                             [&](Value x) { return (1.0 / reduce(Op::add, powers(x), {1})) * powers(x); }});
}

TEST(Recognition, LeavesASoftmaxThatOverflowsAsWritten) {
  Model m;
  const Value powers = call(Op::exp, m.input(Tensor::of(DType::f32, {2, 2}, {100, 1, 2, 3})));
  EXPECT_EQ(m.optimized({powers / reduce(Op::add, powers, {1})}), "exp reduce broadcast div");
}

class AttentionTest : public testing::Test {
 protected:
  Value scores() const { return matmul(q, permute(k, {0, 1, 3, 2})); }
  Value attend(Value logits) const { return matmul(softmax(logits, 3), v); }
  // The second sequence is masked throughout.
  Value mask() { return m.input(Tensor::of(DType::boolean, {2, 1, 1, 5}, {1, 1, 0, 1, 0, 0, 0, 0, 0, 0})); }
  Attention found() const { return m.first(Kind::attention).as<Attention>(); }

  Model m;
  const Value q = m.input({2, 3, 4, 8}), k = m.input({2, 3, 5, 8}), v = m.input({2, 3, 5, 6});
};

TEST_F(AttentionTest, CollectsScalesFromEverywhere) {
  const Value keys = reshape(permute(reshape(k * 0.5, {6, 5, 8}), {0, 2, 1}), {2, 3, 8, 5});
  EXPECT_EQ(m.optimized({attend(matmul(q * 0.5, keys) / 2.0)}), "attention");
  EXPECT_EQ(found(), (Attention{0.125}));
}

TEST_F(AttentionTest, AddsUpBiasesCompactly) {
  const Value logits = (m.input({2, 1, 1, 5}) + scores()) * 0.5 - m.input({5});
  m.optimized({attend(logits)});
  const Node& bias = m.result[m.first(Kind::attention).inputs.at(3)];
  ASSERT_EQ(bias.kind, Kind::broadcast);
  EXPECT_EQ(m.result[bias.inputs[0]].shape, (Shape{2, 1, 1, 5}));
}

TEST_F(AttentionTest, ZeroesMaskedRowsOnlyIfTheModelDoes) {
  const Value p = softmax(scores() + select(mask(), m.number(0), m.number(-kInfinity)), 3);
  EXPECT_EQ(m.optimized({matmul(select(call(Op::is_nan, p), m.number(0), p), v)}),
            "select broadcast attention");
  EXPECT_EQ(found().zeroed, Attention::Zeroed::nan_rows);
}

TEST_F(AttentionTest, TakesASelectingMaskWithAnyFill) {
  std::vector<Value> outputs;
  const Value keep = mask();
  for (const double fill : {-kInfinity, -3e38, -1e4, -2.0}) {
    outputs.push_back(
        attend(select(keep, matmul(q * (outputs.size() + 2.0), permute(k, {0, 1, 3, 2})), m.number(fill))));
  }
  m.optimized(outputs);
  EXPECT_EQ(m.count(Kind::attention), 4);
}

TEST_F(AttentionTest, CombinesMasksAndBiasesInAnyOrder) {
  const Value keep = mask(), early = m.builder.constant(Tensor::of(DType::boolean, {5}, {1, 1, 1, 0, 0}));
  const Value bias = m.input({4, 5});
  const auto own = [&](double scale) { return matmul(q * scale, permute(k, {0, 1, 3, 2})); };
  m.optimized({attend(select(early, select(keep, own(2), m.number(-1e4)), m.number(-1e9))),
               attend(select(early, select(keep, own(3), m.number(-5)), m.number(-5))),
               attend(select(keep, m.number(-3), own(4) + bias) * 0.5),
               attend(select(early, select(keep, own(5), m.number(-3)) * 0.5 + bias, m.number(-1)) - bias)});
  EXPECT_EQ(m.count(Kind::attention), 4);
}

TEST_F(AttentionTest, AMaskHidesWhateverAKeyHolds) {
  std::vector<double> numbers(2UL * 3 * 5 * 8, 0.5);
  numbers[2UL * 8] = NAN;
  numbers[4UL * 8] = 1e30;
  const Value keys = permute(m.input(Tensor::of(DType::f32, {2, 3, 5, 8}, numbers)), {0, 1, 3, 2});
  m.optimized({attend(select(mask(), matmul(q, keys), m.number(-1e4)) + m.input({4, 5}))});
  EXPECT_EQ(m.count(Kind::attention), 1);
}

TEST_F(AttentionTest, FindsItsHeadsInRankThree) {
  const Value flat = matmul(reshape(q, {6, 4, 8}), permute(reshape(k, {6, 5, 8}), {0, 2, 1}));
  const Value logits = reshape(reshape(flat, {2, 3, 4, 5}) + m.input({2, 1, 1, 5}), {6, 4, 5});
  EXPECT_EQ(m.optimized({matmul(softmax(logits, 2), reshape(v, {6, 5, 6}))}), "broadcast attention reshape");
}

TEST_F(AttentionTest, DeclinesWhenTheProbabilitiesAreAnOutput) {
  m.optimized({attend(scores()), softmax(scores(), 3)});
  EXPECT_EQ(m.why_declined("recognize-attention"), "the probabilities are used elsewhere");
}

TEST_F(AttentionTest, DeclinesASoftmaxOverTheQueries) {
  m.optimized({matmul(softmax(scores(), 2), v)});
  EXPECT_EQ(m.why_declined("recognize-attention"), "the softmax is not over the keys");
}

TEST_F(AttentionTest, DeclinesAScaleFromAnInput) {
  m.optimized({attend(scores() * m.input(Shape{}))});
  EXPECT_EQ(m.why_declined("recognize-attention"), "the scale is not known at build time");
}

TEST_F(AttentionTest, MovesAScaleForEachHeadOrQueryToTheQueries) {
  const Value for_heads = m.builder.constant(Tensor::of(DType::f32, {3, 1, 1}, {2, -0.5, 7}));
  const Value for_queries = m.builder.constant(Tensor::of(DType::f32, {4, 1}, {1, 2, 3, 4}));
  const Value flat = matmul(reshape(q, {6, 4, 8}), permute(reshape(k, {6, 5, 8}), {0, 2, 1}));
  m.optimized({attend(for_heads * scores() + m.input({4, 5})),
               attend(reshape(flat, {2, 3, 4, 5}) / for_queries * 0.5)});
  EXPECT_EQ(m.count(Kind::attention), 2);
}

TEST_F(AttentionTest, ScalesForEachHeadNeverEnlargeTheQueries) {
  m.optimized({attend(scores() * m.builder.constant(Tensor::of(DType::f32, {3, 1, 1}, {2, -0.5, 7})))});
  EXPECT_EQ(found(), (Attention{8}));
}

TEST_F(AttentionTest, DeclinesScalesThatLieFarApart) {
  m.optimized({attend(scores() * m.builder.constant(Tensor::of(DType::f32, {3, 1, 1}, {2, 1e-5, 7})))});
  EXPECT_EQ(m.why_declined("recognize-attention"), "the scales are extreme, or lie far apart");
}

TEST_F(AttentionTest, DeclinesAScaleForEachKey) {
  m.optimized({attend(scores() * m.builder.constant(Tensor::of(DType::f32, {5}, {1, 2, 3, 4, 5})))});
  EXPECT_EQ(m.why_declined("recognize-attention"), "the scale differs from key to key");
}

TEST(Recognition, SelfAttentionReadsOneProductInPlace) {
  Model m;
  const Value x = m.input({2, 5, 16});
  const auto heads = [&](const Axes& order) {
    return permute(reshape(m.linear(x, 16), {2, 5, 2, 8}), order);
  };
  const Value q = heads({0, 2, 1, 3}), k = heads({0, 2, 3, 1}), v = heads({0, 2, 1, 3});
  m.optimized({matmul(softmax(matmul(q * 0.6, k * 0.6), 3), v)});
  EXPECT_EQ(m.count(Kind::matmul), 1);
  EXPECT_EQ(m.count(Kind::map), 1);
  EXPECT_EQ(m.count(Kind::permute), 3);
  EXPECT_EQ(m.count(Kind::attention), 1);
}

TEST(GroupedAttention, RepeatsKeysAndValuesByABroadcastUnlessTheBiasWouldGrow) {
  for (const int64_t batch : {1, 2}) {
    for (const int64_t biases : {0, 1, 2}) {
      Model m;
      const auto repeated = [&] {
        return reshape(broadcast(m.input({batch, 2, 1, 7, 4}), {batch, 2, 3, 7, 4}), {batch, 6, 7, 4});
      };
      const Value query = m.input({batch, 6, 5, 4}), key = repeated(), value = repeated();
      const auto bias =
          biases > 0 ? std::optional(m.input({std::min(biases, batch), 1, 5, 7})) : std::nullopt;
      m.optimized({attention(query, key, value, bias, {0.5})});
      const bool is_shared = m.result[m.first(Kind::attention).inputs[1]].kind == Kind::broadcast;
      EXPECT_EQ(is_shared, batch == 1 || biases < 2) << batch << " " << biases;
    }
  }
}

}  // namespace
}  // namespace outpace
