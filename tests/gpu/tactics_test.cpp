// Every tactic against the reference evaluator, on a real GPU.
#include <gtest/gtest.h>

#include <array>

#include "base/error.h"
#include "cuda/runtime/backend.h"
#include "gpu/every_tactic.h"
#include "reference/evaluator.h"
#include "support/h100_plan.h"
#include "support/random_graphs.h"
#include "support/special_values.h"

namespace outpace::testing {
namespace {

void expect_every_tactic_right(const Graph& graph, int seed, Precision precision, bool dynamic,
                               const std::set<std::string>& disabled) {
  SCOPED_TRACE(fmt::format("seed {}", seed));
  const std::vector<Tensor> inputs = random_inputs(graph, seed), expected = evaluate(graph, inputs);
  constexpr int64_t kMostSpecialOutputs = 1 << 19;  // larger ones take minutes to compare
  const auto special = expected.back().size() <= kMostSpecialOutputs
                           ? std::optional<SpecialValues>(std::in_place, graph, inputs, seed / 2)
                           : std::nullopt;
  for_every_tactic(graph, precision, dynamic, disabled, [&](const Program& program) {
    const double tolerance = tolerance_at(program.plan().precision);
    EXPECT_LE(worst_error(run_repeatably(program, inputs), expected), tolerance);
    if (!special) return;
    EXPECT_EQ(special->mismatch(run_repeatably(program, special->inputs()), tolerance), "");
  });
}

class Tactics : public ::testing::TestWithParam<std::tuple<int, bool>> {
 protected:
  void SetUp() override {
    if (cuda::device_count() == 0) GTEST_SKIP() << "there is no GPU";
  }

  // The first parameter picks a share of the seeds, so that processes can divide the work.
  template <typename MakeGraph>
  void check(int count, MakeGraph make_graph, const std::set<std::string>& disabled = {}) {
    constexpr Precision kPrecisions[] = {Precision::fp16, Precision::tf32, Precision::fp16, Precision::bf16,
                                         Precision::fp32};
    const auto [share, dynamic] = GetParam();
    for (int seed = share; seed < case_count(count); seed += 2) {
      expect_every_tactic_right(make_graph(seed), seed, kPrecisions[seed % 5], dynamic, disabled);
    }
  }
};

TEST_P(Tactics, Graphs) { check(60, random_graph); }
TEST_P(Tactics, Convolutions) {
  check(40, [](int seed) { return random_conv(seed); });
}
TEST_P(Tactics, LargeConvolutions) {
  check(14, [](int seed) { return random_conv(seed + 1000, 900); });
}
TEST_P(Tactics, ManyTiles) { check(6, random_conv_of_many_tiles); }
TEST_P(Tactics, VolumeConvolutions) {
  check(20, [](int seed) { return random_volume_conv(seed, seed % 4 == 0 ? 40 : 1); });
}
TEST_P(Tactics, GroupsThatCannotBeBundled) {
  check(2, [](int seed) { return random_grouped_conv(seed, 37, seed == 0 ? 24 : 4); });
}
TEST_P(Tactics, NarrowGroups) {
  const auto narrow = [](int seed) {
    return random_grouped_conv(seed, 32, std::array{4, 8, 2, 16}[seed / 4 % 4]);
  };
  check(16, narrow);
  check(16, narrow, {"wgmma", "mma"});
}
TEST_P(Tactics, FewGroupsByLibraries) {
  check(12, [](int seed) { return random_grouped_conv(seed, 2 + seed % 3, 8 + 24 * (seed / 2 % 2)); },
        {"wgmma", "mma"});
}
TEST_P(Tactics, GroupNorms) {
  check(10, [](int seed) { return random_group_norm(seed, seed % 4 == 0 ? 9 : 1); });
}
TEST_P(Tactics, Depthwise) {
  check(20, [](int seed) { return random_depthwise(seed, seed % 4 == 0 ? 400 : 1); });
}
TEST_P(Tactics, Products) {
  check(30, [](int seed) { return random_matmul(seed, seed % 3 == 0 ? 401 : 1); });
}
TEST_P(Tactics, Attention) {
  check(20, [](int seed) { return random_attention(seed, seed % 4 == 0 ? 61 : 1); });
}
TEST_P(Tactics, MaskedAttention) { check(12, random_masked_attention); }
TEST_P(Tactics, AttentionWithPositions) { check(10, random_attention_with_positions); }
TEST_P(Tactics, Partners) {
  check(16, [](int seed) { return random_paired(seed, seed % 8 > 3 ? 29 : 1); });
  check(4, [](int seed) { return random_paired(seed); }, {"wgmma"});
}
TEST_P(Tactics, FoldedNorms) {
  check(10, [](int seed) { return random_normed(seed, seed % 5 == 2 ? 61 : 1); });
  check(3, [](int seed) { return random_normed(seed); }, {"wgmma"});
}
TEST_P(Tactics, PooledSums) {
  check(14, [](int seed) { return random_pooled(seed, seed % 4 == 3 ? 130 : 1 + seed % 4 * 3); });
  check(4, [](int seed) { return random_pooled(seed, 1 + seed); }, {"wgmma"});
}
TEST_P(Tactics, Prologues) {
  check(12, [](int seed) { return random_gated(seed, seed % 3 == 0 ? 200 : 1); });
}
TEST_P(Tactics, AttentionByWarps) {
  check(10, [](int seed) { return random_attention(seed, seed % 4 == 0 ? 61 : 1); }, {"wgmma"});
}
TEST_P(Tactics, AttentionForOneQuery) {
  check(16, [](int seed) { return random_attention(seed, 0); }, {"wgmma"});
}
TEST_P(Tactics, LargeMaps) {
  check(20, [](int seed) { return random_large_map(seed + seed / 2); });
}
TEST_P(Tactics, Reductions) {
  check(40, [](int seed) { return random_reduction(seed, seed % 8 == 0 ? 31 : 1); });
}
TEST_P(Tactics, Libraries) {
  check(30, [](int seed) { return seed % 3 == 0 ? random_matmul(seed) : random_conv(seed); },
        {"wgmma", "mma"});
}
TEST_P(Tactics, KeptInFloat32) {
  const auto [share, dynamic] = GetParam();
  for (int seed = share; seed < case_count(12); seed += 2) {
    const Graph graph =
        keeping_float32(std::array{random_conv, random_matmul, random_attention}[seed % 3](seed, 1), 1);
    const std::vector<Tensor> inputs = random_inputs(graph, seed), expected = evaluate(graph, inputs);
    for_every_tactic(
        graph, seed % 2 == 0 ? Precision::fp16 : Precision::tf32, dynamic, {}, [&](const Program& program) {
          EXPECT_LE(worst_error(run_repeatably(program, inputs), expected), tolerance_at(Precision::fp32))
              << "seed " << seed;
        });
  }
}

INSTANTIATE_TEST_SUITE_P(Gpu, Tactics, ::testing::Combine(::testing::Values(0, 1), ::testing::Bool()),
                         [](const auto& test) {
                           return fmt::format("{}_{}", std::get<0>(test.param),
                                              mode_name(std::get<1>(test.param)));
                         });

}  // namespace
}  // namespace outpace::testing
