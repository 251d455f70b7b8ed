#include <thread>

#include "base/error.h"
#include "cpu/harness.h"

namespace outpace::cpu {
namespace {

std::string refusal(ErrorKind kind, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), kind);
    return error.what();
  }
  return "no error";
}

Value small_network(Case& test) {
  const Value hidden = maximum(matmul(test.input({40, 96}), test.constant({96, 80})), 0);
  return softmax(matmul(hidden, test.constant({80, 24})), 1);
}

TEST(CpuBackend, PrecisionsOfTheGpuAreRefusedWithAnAlternative) {
  for (const Precision precision : {Precision::fp16, Precision::tf32}) {
    const std::string message =
        refusal(ErrorKind::bad_input, [&] { make_backend(1)->plan_options(precision); });
    EXPECT_NE(message.find(name_of(precision)), std::string::npos) << message;
    EXPECT_NE(message.find("use fp32"), std::string::npos) << message;
  }
}

TEST(CpuBackend, AnImpossibleThreadCountIsRefused) {
  EXPECT_NE(refusal(ErrorKind::bad_input, [] { make_backend(-1); }).find("-1 threads"), std::string::npos);
}

TEST(CpuBackend, TooLittleMemoryGivesTheSizeNeeded) {
  Case test;
  const Value column = test.input({1 << 20, 1});
  const Value square = matmul(column, reshape(column, {1, 1 << 20}));
  const std::string message = refusal(ErrorKind::device, [&] { test.build({matmul(square, column)}); });
  EXPECT_NE(message.find("takes 4.00 TiB"), std::string::npos) << message;
}

TEST(CpuBackend, ContextsOfOneProgramRunSideBySide) {
  Case test;
  test.build({small_network(test)});
  const Tensor alone = test.run()[0];
  const auto repeat = [&] {
    const std::unique_ptr<Context> context = test.program().make_context();
    for (int run = 0; run < 10; ++run) EXPECT_EQ(difference(test.run(*context)[0], alone).max_abs, 0);
  };
  std::thread other(repeat);
  repeat();
  other.join();
}

TEST(CpuBackend, EightCallersWithOneThreadEachGetTheSameBits) {
  Case test;
  const Conv padded{{1, 1}, {1, 1}, {1, 1}, {1, 1}};
  Value y = conv(test.input({1, 3, 12, 12}), test.constant({32, 3, 3, 3}), padded);
  y = map(Op::gelu, {conv(y, test.constant({32, 32, 3, 3}), padded)});
  y = conv(y, test.constant({32, 1, 3, 3}), {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 32});
  test.build({attention(y, y, y, std::nullopt, {0.01})}, Precision::fp32, 1);
  const Tensor alone = test.run()[0];
  const auto repeat = [&] {
    const std::unique_ptr<Context> context = test.program().make_context();
    for (int run = 0; run < 5; ++run) EXPECT_EQ(difference(test.run(*context)[0], alone).max_abs, 0);
  };
  std::vector<std::jthread> callers(8);
  for (std::jthread& caller : callers) caller = std::jthread(repeat);
}

TEST(CpuBackend, TimingsCoverEveryRunAndStep) {
  Case test;
  test.build({small_network(test)});
  const Plan& plan = test.program().plan();
  const auto timer = test.program().make_timer({Tensor::zeros(DType::f32, plan.inputs.at(0).shape)},
                                               {Tensor(DType::f32, plan.outputs.at(0).shape)});
  EXPECT_EQ(test.program().summary().launches, 3);
  EXPECT_EQ(timer->time_steps(2).size(), 3);
  EXPECT_EQ(timer->time_compute(4).size(), 4);
  EXPECT_GT(timer->time_pipeline(2), 0);
}

}  // namespace
}  // namespace outpace::cpu
