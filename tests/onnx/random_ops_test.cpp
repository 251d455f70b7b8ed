#include "onnx/harness.h"

namespace outpace::onnx {
namespace {

constexpr int64_t kDraws = 10'000;
constexpr double kFourErrors = 0.04;  // of the mean of that many numbers of unit variance

double mean_product(const Tensor& left, const Tensor& right) {
  double sum = 0;
  for (int64_t index = 0; index < left.size(); ++index) sum += left.real_at(index) * right.real_at(index);
  return sum / static_cast<double>(left.size());
}

Tensor repeated_number(double value) { return reals({kDraws}, Numbers(kDraws, value)); }

double share_below(const Tensor& tensor, double bound) {
  int64_t count = 0;
  for (int64_t index = 0; index < tensor.size(); ++index) count += tensor.real_at(index) < bound ? 1 : 0;
  return static_cast<double>(count) / static_cast<double>(tensor.size());
}

TEST(OnnxRandomOps, NumbersFollowTheirDistributions) {
  const Tensor uniform =
      OneNode{"RandomUniform", {}, {{"shape", Shape{100, 100}}, {"low", -1.0F}, {"high", 3.0F}}, 22, 1, 0}
          .result();
  EXPECT_EQ(share_below(uniform, -1), 0);
  EXPECT_NEAR(share_below(uniform, 0), 0.25, 0.02);
  EXPECT_EQ(share_below(uniform, 3), 1);

  const Tensor normal =
      OneNode{"RandomNormalLike", {repeated_number(0)}, {{"mean", 5.0F}, {"scale", 2.0F}}}.result();
  EXPECT_NEAR(share_below(normal, 5), 0.5, 0.02);
  EXPECT_NEAR(share_below(normal, 7), 0.8413, 0.015);
  EXPECT_NEAR(share_below(normal, 1), 0.0228, 0.006);

  EXPECT_NEAR(share_below(OneNode{"Bernoulli", {repeated_number(0.2)}}.result(), 1), 0.8, 0.016);

  const Tensor logits = reals({1, 4}, {std::log(1), -INFINITY, std::log(6), std::log(3)});
  const Tensor classes = OneNode{"Multinomial", {logits}, {{"sample_size", kDraws}}}.result();
  EXPECT_NEAR(share_below(classes, 1), 0.1, 0.012);
  EXPECT_EQ(share_below(classes, 2), share_below(classes, 1));
  EXPECT_NEAR(share_below(classes, 3), 0.7, 0.02);
}

TEST(OnnxRandomOps, DropoutInTrainingScalesWhatItKeeps) {
  OneNode node{
      "Dropout", {repeated_number(3), reals({}, {0.25}), Tensor::of(DType::boolean, {}, {1})}, {}, 22, 2, 3};
  const std::vector<Tensor> results = node.results();
  EXPECT_NEAR(share_below(results[1], 1), 0.25, 0.02);
  for (int64_t index = 0; index < kDraws; ++index)
    ASSERT_EQ(results[0].real_at(index), 4 * results[1].real_at(index));
  node.inputs[2] = Tensor::zeros(DType::boolean, {});
  EXPECT_TRUE(holds(node.result(), {kDraws}, Numbers(kDraws, 3)));
}

TEST(OnnxRandomOps, UnderOneKeyOnlyTheSameNodeWithTheSameSeedRepeatsItsNumbers) {
  const auto noises = [](float seed) {
    SourceBuilder model;
    for (const char* name : {"first", "second"})
      model.output(name, model.op("RandomNormal", {}, {{"shape", Shape{kDraws}}, {"seed", seed}}));
    return run(model.finish(), {});
  };
  const Tensor noise = noises(1)[0];
  EXPECT_EQ(mean_product(noise, noises(1)[0]), mean_product(noise, noise));
  EXPECT_NEAR(mean_product(noise, noise), 1, 1.5 * kFourErrors);
  for (const Tensor& other : {noises(1)[1], noises(2)[0]})
    EXPECT_NEAR(mean_product(noise, other), 0, kFourErrors);
}

}  // namespace
}  // namespace outpace::onnx
