#include "base/error.h"
#include "passes/fixture.h"
#include "passes/pattern.h"

namespace outpace {
namespace {

TEST(Pattern, BacktracksThroughCommutativeOperands) {
  Model m;
  const Value a = m.input({2}), b = m.input({2});
  passes::Capture x, y;
  ASSERT_TRUE(match(b + a * b, x * y + x));
  EXPECT_EQ(*x, b);
  EXPECT_EQ(*y, a);
}

TEST(Pattern, KeepsTheOrderOfOtherOperandsAndForgetsAFailure) {
  Model m;
  const Value a = m.input({2});
  passes::Capture x;
  passes::Number n;
  EXPECT_FALSE(match(a - 2.0, n - x));
  EXPECT_FALSE(match(a * 2.0, x * n, [&] { return *n == 3; }));
  EXPECT_FALSE(x.value);
  EXPECT_TRUE(match(a - 2.0, x - 2.0));
}

TEST(Optimize, DisablesARuleOrItsFamily) {
  for (const char* name : {"scale-into-weights", "weights"}) {
    Model m;
    m.options.disabled = {name};
    EXPECT_EQ(m.optimized({m.batch_norm(m.convolve(m.input({1, 3, 4, 4}), 5))}), "conv mul add");
  }
}

TEST(Optimize, RefusesAnUnknownName) {
  Model m;
  m.options.disabled = {"wieghts"};
  EXPECT_THROW(m.optimized({m.input({1})}), Error);
}

TEST(Optimize, NamesAreDistinct) {
  const std::vector<std::string> names = rewrite_names();
  EXPECT_EQ(std::set(names.begin(), names.end()).size(), names.size());
}

TEST(Optimize, KeepsOriginsWithTheWorkThatTheyName) {
  Model m;
  const auto from = [&](const char* name) { m.builder.set_origins({m.builder.add_origin({name, name})}); };
  const Value x = m.input({1, 3, 4, 4});
  from("Conv");
  const Value product = m.convolve(x, 5);
  from("Mul");
  const Value scaled = product * m.weights({5, 1, 1});
  from("Tanh");
  EXPECT_EQ(m.optimized({call(Op::tanh, scaled)}), "conv tanh");
  EXPECT_EQ(m.first(Kind::conv).origins, (std::vector{0, 1}));
  EXPECT_EQ(m.first(Kind::map).origins, (std::vector{2}));
  const auto note = std::ranges::find(m.notes, "scale-into-weights", &RewriteNote::rule);
  ASSERT_NE(note, m.notes.end());
  EXPECT_EQ(note->origins, (std::vector{0, 1}));
}

TEST(Optimize, KeepsUnusedInputsAndRepeatedOutputs) {
  Model m;
  m.input({3});
  const Value x = m.input({2});
  EXPECT_EQ(m.optimized({x * 1.0, x, m.number(2) + 1.0}), "");
  EXPECT_EQ(m.result.inputs.size(), 2);
}

TEST(Optimize, CarriesAPermuteThroughADeepNetwork) {
  Model m;
  Value x = to_nhwc(m.input({1, 2, 3, 4}));
  for (int layer = 0; layer < 300; ++layer) x = call(Op::tanh, x + to_nhwc(m.convolve(to_nchw(x), 2)) * 0.1);
  m.optimized({to_nchw(x)});
  EXPECT_EQ(m.count(Kind::permute), 0);
}

}  // namespace
}  // namespace outpace
