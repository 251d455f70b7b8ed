#include <cmath>
#include <numeric>

#include "base/error.h"
#include "cpu/harness.h"
#include "ir/custom_call.h"
#include "support/edge_cases.h"
#include "support/random_graphs.h"

namespace outpace::cpu {
namespace {

namespace support = outpace::testing;
using support::EdgeCase;

std::vector<Tensor> outputs_on_cpu(const Graph& graph, const std::vector<Tensor>& inputs, int threads) {
  const std::unique_ptr<Backend> backend = make_backend(threads);
  const auto program = backend->build(make_plan(graph, backend->plan_options(Precision::fp32)), {});
  std::vector<Tensor> outputs;
  for (const TensorInfo& output : program->plan().outputs) {
    const Tensor& tensor = outputs.emplace_back(output.dtype, output.shape);
    std::fill_n(tensor.bytes(), tensor.byte_size(), std::byte{0xFF});
  }
  program->make_context()->run(inputs, outputs);
  return outputs;
}

TEST(CpuRoutines, MatchTheReference) {
  for (const auto& cases : {support::routine_cases(case_count(3)), support::custom_cases()}) {
    for (const EdgeCase& edge_case : cases) {
      for (const int threads : {1, 3})
        EXPECT_EQ(mismatches(edge_case, outputs_on_cpu(edge_case.graph, edge_case.inputs, threads),
                             Precision::fp32),
                  "");
    }
  }
}

TEST(CpuRoutines, TheBestOfARowAreFoundAmongTiesAndNan) {
  for (int seed = 0; seed < case_count(200); ++seed) {
    Case test(seed);
    const int64_t length = test.any_of({1, 15, 64, 300, 3000}), kinds = test.any_of({3, 50, 100000});
    std::vector<double> values(2 * length);
    for (double& value : values) {
      value = test.one_in(seed % 3 == 0 ? 5 : 2000) ? test.any_of<double>({NAN, INFINITY, -INFINITY, -0.0})
                                                    : static_cast<double>(test.between(-kinds, kinds));
    }
    if (test.one_in(4)) std::iota(values.begin(), values.end(), 0);
    const Value x =
        test.input(Tensor::of(test.any_of({DType::f32, DType::f64, DType::i32}), {2, length}, values));
    const int64_t count = std::min(test.any_of<int64_t>({1, 2, 16, 17, 100}), length);
    ASSERT_TRUE(test.matches({sorted_positions(x, test.one_in(2), count)}, 0)) << "seed " << seed;
  }
}

TEST(CpuProducts, OfBytesAreExact) {
  for (int seed = 0; seed < case_count(400); ++seed) {
    const EdgeCase bytes = support::byte_case(seed, seed % 16 == 0 ? 5 : 1);
    EXPECT_EQ(mismatches(bytes, outputs_on_cpu(bytes.graph, bytes.inputs, 1 + seed % 3), Precision::fp32),
              "");
  }
}

TEST(CpuProducts, TakePackedWeightsAndFloat8) {
  for (int seed = 0; seed < case_count(100); ++seed) {
    const EdgeCase narrow = seed % 10 == 0 ? support::float8_case(seed) : support::packed_case(seed);
    EXPECT_EQ(mismatches(narrow, outputs_on_cpu(narrow.graph, narrow.inputs, 1 + seed % 3), Precision::fp32),
              "");
  }
}

TEST(CpuRoutines, MatchTheReferenceInRandomGraphs) {
  for (int seed = 0; seed < case_count(150); ++seed) {
    const Graph graph = support::random_graph(seed);
    const std::vector<Tensor> inputs = support::random_inputs(graph, seed);
    EXPECT_LE(support::worst_error(outputs_on_cpu(graph, inputs, 1), evaluate(graph, inputs)), 1e-4)
        << "seed " << seed;
  }
}

TEST(CpuRoutines, ACustomCallWithoutAHostLaunchIsRefusedByName) {
  const auto call = std::make_shared<CustomCall>(CustomCall{"only on a GPU", {{DType::f32, {2}}}});
  Builder builder;
  builder.output("y", custom(builder, call, {})[0]);
  try {
    outputs_on_cpu(builder.finish(), {}, 1);
    FAIL() << "nothing failed";
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "the custom operator 'only on a GPU' cannot run on a CPU");
  }
}

}  // namespace
}  // namespace outpace::cpu
