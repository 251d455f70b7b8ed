#include "cuda/tune/verdict.h"

#include <gtest/gtest.h>

#include <cmath>

namespace outpace::cuda {
namespace {

// Entrants agree if they have the same answer.
Verdict judge_answers(const std::vector<Entrant>& entrants, const std::string& answers) {
  return judge(entrants, [&](int first, int second) { return answers[first] == answers[second]; });
}

double error_between(const std::vector<double>& first, const std::vector<double>& second) {
  return relative_error(Tensor::of(DType::f32, {std::ssize(first)}, first),
                        Tensor::of(DType::f32, {std::ssize(second)}, second));
}

TEST(Verdict, TheFastestWinsWhenAllAgree) {
  const Verdict verdict = judge_answers({{"ours a", 9}, {"ours b", 4}, {"library 0", 6}}, "xxx");
  EXPECT_EQ(verdict.winner, 1);
  EXPECT_TRUE(verdict.wrong.empty());
}

TEST(Verdict, AFastWrongEntrantIsDropped) {
  const Verdict verdict = judge_answers({{"ours a", 1}, {"ours b", 4}, {"library 0", 6}}, "yxx");
  EXPECT_EQ(verdict.winner, 1);
  EXPECT_EQ(verdict.wrong, std::vector<int>{0});
}

TEST(Verdict, AWrongWitnessDoesNotUnseatTheFastest) {
  const Verdict verdict = judge_answers({{"ours a", 1}, {"library 0", 4}, {"library 1", 6}}, "xyx");
  EXPECT_EQ(verdict.winner, 0);
  EXPECT_EQ(verdict.wrong, std::vector<int>{1});
}

TEST(Verdict, AFamilyCannotConfirmItselfAgainstAnother) {
  std::vector<Entrant> entrants = {{"ours a", 1}, {"ours b", 2}, {"library 0", 6}};
  EXPECT_FALSE(judge_answers(entrants, "yyx").winner);
  entrants.push_back({"region", 900});
  const Verdict verdict = judge_answers(entrants, "yyxx");
  EXPECT_EQ(verdict.winner, 2);
  EXPECT_EQ(verdict.wrong, (std::vector<int>{0, 1}));
}

TEST(Verdict, ASoleFamilyVotesWithinItself) {
  EXPECT_EQ(judge_answers({{"map a", 1}, {"map b", 3}, {"map c", 2}}, "yxx").winner, 2);
  EXPECT_FALSE(judge_answers({{"map a", 1}, {"map b", 3}}, "yx").winner);
}

TEST(Verdict, ALoneEntrantWinsAndNoneCannot) {
  EXPECT_EQ(judge_answers({{"map a", 1}}, "x").winner, 0);
  EXPECT_FALSE(judge_answers({}, "").winner);
}

TEST(Verdict, LastResortsComeLastWithoutTuning) {
  const std::vector<Candidate> candidates = {{"a", {}, true}, {"b", {}}, {"c", {}, true}, {"d", {}}};
  EXPECT_EQ(untuned_order(candidates), (std::vector<int>{1, 3, 0, 2}));
}

TEST(Verdict, ShortStepsAreRepeatedMore) {
  EXPECT_EQ(repetitions_for(0), 20);
  EXPECT_EQ(repetitions_for(25), 8);
  EXPECT_EQ(repetitions_for(5000), 3);
  EXPECT_EQ(repetitions_for(INFINITY), 3);
}

TEST(Verdict, SamplesReachBothEndsAndNeverOverlap) {
  for (const int64_t elements : {int64_t{0}, int64_t{7}, int64_t{65536}, int64_t{65537}, int64_t{1} << 34}) {
    const std::vector<Piece> pieces = sample_pieces(elements);
    EXPECT_EQ(pieces.front().start, 0);
    int64_t end = 0;
    for (const Piece& piece : pieces) {
      EXPECT_GE(piece.start, end);
      EXPECT_EQ(piece.count, pieces.front().count);
      end = piece.start + piece.count;
    }
    EXPECT_EQ(end, elements);
  }
}

TEST(Verdict, GapsThatNeitherWroteDoNotCount) {
  EXPECT_EQ(error_between({NAN, INFINITY, 0}, {NAN, INFINITY, 0}), 0);
  EXPECT_DOUBLE_EQ(error_between({3, NAN, 4}, {3, NAN, 0}), 0.8);
}

TEST(Verdict, AnElementThatOnlyOneWroteCounts) {
  EXPECT_DOUBLE_EQ(error_between({1, 1, 1, 1}, {1, 1, 1, NAN}), 0.5);
  EXPECT_DOUBLE_EQ(error_between({INFINITY}, {-INFINITY}), 1);
}

TEST(Verdict, AFewBytesMayRoundToTheNextStep) {
  const auto agrees_with = [](int count, double value) {
    std::vector<double> numbers(100, 1);
    const Tensor ones = Tensor::of(DType::u8, {100}, numbers);
    std::fill_n(numbers.begin(), count, value);
    return relative_error(ones, Tensor::of(DType::u8, {100}, numbers)) <=
           tolerance(Precision::fp16, DType::u8);
  };
  EXPECT_TRUE(agrees_with(3, 2));
  EXPECT_FALSE(agrees_with(30, 2));
  EXPECT_FALSE(agrees_with(1, 3));
}

TEST(Verdict, RunnersUpAgreeWithTheWinnerAndAreNearlyAsFast) {
  const std::vector<Entrant> entrants = {
      {"slow", 30}, {"third", 11.5}, {"wrong", 9}, {"winner", 10}, {"second", 10.5}};
  EXPECT_EQ(runners_up(entrants, 3, [](int first, int second) { return first != 2 && second != 2; }),
            (std::vector{4, 1}));
  EXPECT_EQ(runners_up(std::vector<Entrant>(9, {"alike", 5}), 0, [](int, int) { return true; }).size(),
            kMostRunnersUp);
}

TEST(Verdict, ARivalMustWinEveryTurnByMoreThanNoise) {
  const auto wins_with = [](const std::vector<double>& ratios) {
    return is_clearly_faster([&, turn = size_t{0}]() mutable { return ratios.at(turn++); });
  };
  EXPECT_TRUE(wins_with({0.99, 0.999, 0.995, 0.99}));
  EXPECT_FALSE(wins_with({0.5, 1.001}));
  EXPECT_FALSE(wins_with({0.9995, 0.9995, 0.9995, 0.9995}));
  EXPECT_FALSE(wins_with({NAN}));
}

TEST(Verdict, ToleranceFollowsTheCoarserOfPrecisionAndType) {
  const double tf32_rounding = std::ldexp(1, -12);
  EXPECT_LT(tolerance(Precision::fp32, DType::f32), tf32_rounding);
  EXPECT_GT(tolerance(Precision::tf32, DType::f32), tf32_rounding);
  EXPECT_EQ(tolerance(Precision::fp32, DType::f16), tolerance(Precision::fp16, DType::f32));
  EXPECT_GT(tolerance(Precision::fp16, DType::bf16), std::ldexp(1, -8));
}

}  // namespace
}  // namespace outpace::cuda
