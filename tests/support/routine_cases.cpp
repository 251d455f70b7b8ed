#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "base/error.h"
#include "ir/custom_call.h"
#include "support/case_builder.h"

namespace outpace::testing {
namespace {

constexpr double kEndless = INFINITY, kNotANumber = NAN;

// Whole numbers in [low, high], whose sums are exact in any order.
Tensor drawn(DType dtype, const Shape& shape, int low, int high) {
  std::mt19937 random(element_count(shape) + high);
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = low + static_cast<int>(random() % (high - low + 1));
  return Tensor::of(dtype, shape, values);
}

EdgeCase of_type(DType dtype) {
  CaseBuilder make;
  const Value x = make.input({3, 5}, dtype), updates = make.input({6, 5}, dtype);
  const Value rows = make.input(Tensor::of_integers({6}, {2, -1, 0, 2, 3, int64_t{1} << 32}));
  const Value limits = make.input(Tensor::of(dtype, {8}, {1, kEndless, 0, -kEndless, -0.0, 1, -3, 0}));
  return make.finish(
      fmt::format("routines of {}", name_of(dtype)),
      {scan(Op::add, x, 1), scan(Op::max, x, 0), sorted_positions(limits, size_of(dtype) == 8, 8),
       scatter(x, rows, updates, std::nullopt), scatter(x, rows, updates, Op::mul)},
      rounding_error_of(dtype));
}

EdgeCase not_a_number() {
  CaseBuilder make;
  const Value x = make.input(Tensor::of(DType::f32, {6, 1}, {2, -kNotANumber, kEndless, 1, kNotANumber, -1}));
  const Value row = reshape(x, {6}), rows = make.input(Tensor::of_integers({6}, {0, 0, 1, 2, 2, 3}));
  return make.finish("routines of NaN",
                     {sorted_positions(row, true, 4), sorted_positions(row, false, 6), scan(Op::min, row, 0),
                      scatter(x, rows, x, Op::max)},
                     0);
}

EdgeCase scans(int scale) {
  CaseBuilder make;
  const auto sums = [&](const Shape& shape, int axis) {
    return scan(Op::add, make.input(drawn(DType::f32, shape, -3, 3)), axis);
  };
  return make.finish("scans",
                     {sums({int64_t{5003} * scale}, 0), sums({3, 2049}, 1), sums({9, 17}, 1),
                      sums({int64_t{300} * scale, 3}, 1), sums({2, 2500, 3}, 1), sums({2, 9, 300}, 1),
                      scan(Op::mul, make.input({3, 150}, DType::i64), 1)},
                     0);
}

EdgeCase sorts(int scale) {
  CaseBuilder make;
  const Value long_row = make.input(drawn(DType::f32, {int64_t{8500} * scale}, -3000, 3000));
  const Value two_rows = make.input(drawn(DType::i64, {2, 2100}, -50, 50));
  const Value short_rows = make.input(drawn(DType::f32, {int64_t{150} * scale, 7}, 0, 4));
  return make.finish(
      "sorts",
      {sorted_positions(long_row, true, long_row.extent(0)), sorted_positions(long_row, true, 100),
       sorted_positions(two_rows, false, 2060), sorted_positions(short_rows, true, 2),
       sorted_positions(make.input({3, 1}), false, 1), sorted_positions(short_rows, false, 0)},
      0);
}

EdgeCase scatters(int scale) {
  CaseBuilder make;
  const int64_t count = int64_t{2300} * scale;
  const Value updates = make.input(drawn(DType::f32, {count, 3}, -3, 3));
  const Value data = make.input(drawn(DType::f32, {901, 3}, -3, 3));
  const Value crowded = make.input(drawn(DType::i64, {count}, -1, 1));
  const Value spread = make.input(drawn(DType::i64, {count}, -5, 950));
  const Value none = make.input({0}, DType::i64);
  return make.finish(
      "scatters",
      {scatter(data, crowded, updates, Op::add), scatter(data, spread, updates, Op::add),
       scatter(data, crowded, updates, std::nullopt), scatter(data, spread, updates, std::nullopt),
       scatter(data, none, make.input({0, 3}), Op::add)},
      0);
}

// Each box overlaps only its neighbours, so whether one is kept depends on all before it.
Tensor chain_of_boxes(int64_t count) {
  std::vector<double> corners;
  for (int64_t box = 0; box < count; ++box) {
    const auto start = static_cast<double>(box);
    corners.insert(corners.end(), {0, start, 1, start + 2});
  }
  return Tensor::of(DType::f32, {1, count, 4}, corners);
}

EdgeCase suppressions(int scale) {
  CaseBuilder make;
  const auto scattered = [&](int64_t images, int64_t classes, int64_t count, int64_t room, double most) {
    const Value boxes = make.input(drawn(DType::f32, {images, count, 4}, 0, 60));
    const Value scores = make.input(drawn(DType::f32, {images, classes, count}, 0, 40));
    const Value overlap = make.input(Tensor::of(DType::f32, {}, {0.5}));
    return suppress(boxes, scores, make.scalar(9), overlap, make.input(Tensor::of(DType::i64, {}, {most})),
                    room);
  };
  const int64_t many = scale > 1 ? 5000 : 2060;
  const auto chain = [&](int64_t count) {
    return suppress(make.input(chain_of_boxes(count)), broadcast(make.scalar(1), {1, 1, count}),
                    make.scalar(0), make.scalar(0.25), make.scalar(1000, DType::i64), count);
  };
  return make.finish(
      "suppressions",
      {scattered(1, 1, many, many, 1e9), scattered(2, 2, 400, 400, 50), scattered(2, scale, 45, 45, 45),
       scattered(1, 3, 700, 20, 7), scattered(2, 2, 600, 300, 300), scattered(1, 2, 5000, 20, 20),
       scattered(1, 2, 9, 9, -1), chain(70), chain(330)},
      0);
}

EdgeCase transforms(int scale) {
  CaseBuilder make;
  const auto transformed = [&](int64_t rows, int64_t length, int64_t parts, int64_t frequencies) {
    std::vector<double> roots;
    for (int64_t step = 0; step < length; ++step) {
      const double angle = -2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(length);
      roots.insert(roots.end(), {std::cos(angle), std::sin(angle)});
    }
    return fourier(make.input({rows, length, parts}, DType::f64),
                   make.constant(Tensor::of(DType::f64, {length, 2}, roots)), frequencies);
  };
  return make.finish("transforms",
                     {transformed(scale, 2, 2, 2), transformed(3, 420, 1, 211),
                      transformed(2, scale > 1 ? 4096 : 2048, 2, 300)},
                     1e-11);
}

// Operands and results that other steps want in other places, layouts and types.
EdgeCase among_other_steps() {
  CaseBuilder make;
  const Value features = same_conv(make.input({1, 8, 24, 24}), make.constant({8, 8, 1, 1}) * 0.125);
  const Value peaks = scan(Op::max, features, 3), lows = scan(Op::min, permute(features, {0, 1, 3, 2}), 2);
  const Value joined = concat({peaks, features, lows}, 1);
  const Value row = make.input({7});
  const Value zeros = broadcast(make.scalar(0), {5, 2}), known = permute(make.constant({2, 3}), {1, 0});
  return make.finish("routines among other steps",
                     {same_conv(joined, make.constant({4, 24, 1, 1}) * 0.0625), lows, lows,
                      concat({row, scan(Op::add, slice_axis(row, 0, 1, 5), 0), scan(Op::max, row, 0)}, 0),
                      scatter(zeros, make.input(drawn(DType::i64, {3}, 0, 4)), known, Op::add) * 2.0},
                     1e-5);
}

// Gives the running sums of its first input, their count, and an empty tensor.
std::shared_ptr<CustomCall> running_sums(int64_t count) {
  auto call = std::make_shared<CustomCall>();
  call->name = "running sums";
  call->result_types = {{DType::f32, {count}}, {DType::i64, {}}, {DType::f32, {0}}};
  call->on_host = [count](CustomCall::Pointers pointers) {
    const auto* x = static_cast<const float*>(pointers.inputs[0]);
    std::partial_sum(x, x + count, static_cast<float*>(pointers.results[0]));
    *static_cast<int64_t*>(pointers.results[1]) = count;
  };
  return call;
}

}  // namespace

std::vector<EdgeCase> routine_cases(int scale) {
  std::vector<EdgeCase> cases = {not_a_number(),      scans(scale),      sorts(scale),       scatters(scale),
                                 suppressions(scale), transforms(scale), among_other_steps()};
  for (const DType dtype :
       {DType::f32, DType::f16, DType::f64, DType::i8, DType::u32, DType::u64, DType::boolean})
    cases.push_back(of_type(dtype));
  return cases;
}

EdgeCase recurrence_case(Recurrence::Cell cell, int64_t units, int64_t batch, int64_t steps) {
  CaseBuilder make;
  const Recurrence layer{cell, false};
  const int64_t width = layer.gates() * units;
  const Value driven = make.input({steps, batch, 2, width});
  const Value weights = make.input({2, width, units}) * (0.25 / std::sqrt(static_cast<double>(units)));
  const Value bias = make.constant({2, width}), initial = make.input({layer.states(), 2, batch, units});
  const Value lengths = make.input(drawn(DType::i32, {batch}, batch > 2 ? 0 : 1, static_cast<int>(steps)));
  return make.finish(fmt::format("cell {} of {} units, {} sequences", static_cast<int>(cell), units, batch),
                     {recurrence(driven, weights, bias, initial, lengths, layer)}, 1e-5);
}

std::vector<EdgeCase> custom_cases() {
  CaseBuilder make;
  const Value x = make.input({3, 4});
  const auto sums = [&](Value operand) {
    return custom(*x.builder, running_sums(12), {operand, make.input({0})});
  };
  const std::vector<Value> both = sums(permute(x * 2.0, {1, 0})), of_constant = sums(make.constant({12}));
  return {make.finish("custom calls",
                      {both[1], concat({both[0] + 1.0, both[0], both[2]}, 0), of_constant[0], sums(x)[1]},
                      0)};
}

}  // namespace outpace::testing
