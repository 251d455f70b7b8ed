#include "cpu/limits.h"

#include <algorithm>

#include "ir/builder.h"

namespace outpace::cpu {
namespace {

constexpr int kLimitRuns = 6;
constexpr int64_t kProductExtent = 768, kStreamedElements = int64_t{1} << 24;

// The fastest run of a graph of one input and one output.
double best_seconds(const Backend& backend, Precision precision, const Graph& graph) {
  const auto program = backend.build(make_plan(graph, backend.plan_options(precision)), {.tune = false});
  const Tensor input(DType::f32, program->plan().inputs[0].shape);
  std::fill_n(input.data<float>(), input.size(), 1.0F);  // untouched pages would all be one page
  const auto timer = program->make_timer({input}, {Tensor(DType::f32, program->plan().outputs[0].shape)});
  return std::ranges::min(timer->time_compute(kLimitRuns)) / 1e3;
}

Graph square_product() {
  Builder builder;
  const Shape shape = {kProductExtent, kProductExtent};
  const Value x = builder.input("x", DType::f32, shape);
  builder.output("y", matmul(x, builder.constant(Tensor::zeros(DType::f32, shape))));
  return builder.finish();
}

Graph doubling(int64_t elements) {
  Builder builder;
  const Value x = builder.input("x", DType::f32, {elements});
  builder.output("y", x + x);
  return builder.finish();
}

}  // namespace

DeviceLimits measure_limits(const Backend& backend, Precision precision) {
  constexpr double kFlops = 2.0 * kProductExtent * kProductExtent * kProductExtent;
  constexpr double kBytes = 2.0 * kStreamedElements * sizeof(float);
  return {.flops_per_second = kFlops / best_seconds(backend, precision, square_product()),
          .bytes_per_second = kBytes / best_seconds(backend, precision, doubling(kStreamedElements)),
          .launch_seconds = best_seconds(backend, precision, doubling(1))};
}

}  // namespace outpace::cpu
