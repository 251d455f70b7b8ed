#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/harness.h"

namespace outpace::cpu {
namespace {

int any_axis(Case& test, Value x) { return static_cast<int>(test.between(0, x.rank() - 1)); }

Axes some_axes(Case& test, Value x) {
  Axes axes;
  const int certain = any_axis(test, x);
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis == certain || test.one_in(3)) axes.push_back(axis);
  }
  return axes;
}

Value shuffled(Case& test, Value x) {
  Axes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  for (int& axis : order) std::swap(axis, order[any_axis(test, x)]);
  return permute(x, order);
}

// The same elements under extents that may share no factor with the old ones.
Value regrouped(Case& test, Value x) {
  Shape shape = {element_count(x.shape())};
  for (int64_t cuts = test.between(0, 3); cuts > 0; --cuts) {
    int64_t factor = test.between(1, 40);
    while (shape[0] % factor != 0) --factor;
    shape[0] /= factor;
    shape.push_back(factor);
  }
  return reshape(x, shape);
}

Value sliced(Case& test, Value x) {
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  Shape shape = x.shape();
  const int axis = any_axis(test, x);
  steps[axis] = test.any_of({-2, -1, 1, 2, 3});
  const int64_t skipped = test.between(0, shape[axis] / 3);
  starts[axis] = steps[axis] > 0 ? skipped : shape[axis] - 1 - skipped;
  shape[axis] = ceil_div(shape[axis] - skipped, std::abs(steps[axis]));
  return slice(x, starts, steps, shape);
}

Value padded(Case& test, Value x) {
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  before[any_axis(test, x)] = test.between(0, 3);
  after[any_axis(test, x)] = test.between(1, 3);
  return pad(x, before, after, test.scalar(test.any_of({0.0, 0.5})));
}

Value gathered(Case& test, Value x) {
  const int axis = any_axis(test, x);
  const int64_t extent = x.extent(axis);
  std::vector<int64_t> indices(test.between(1, extent + 2));
  for (int64_t& index : indices) index = test.between(-extent - 1, extent);
  return take(x, test.input(Tensor::of_integers({std::ssize(indices)}, indices)), axis);
}

Value pooled(Case& test, Value x) {
  const int64_t taps = std::min(test.any_of<int64_t>({2, 3, 20}), x.extent(-1));
  const Value windows = window(x, {{taps}, {test.between(1, 3)}, {1}});
  Shape shape = windows.shape();
  shape.pop_back();
  return reshape(reduce(test.any_of({Op::max, Op::add}), windows, {x.rank()}), shape);
}

Value with_broadcast_operand(Case& test, Value x) {
  Shape shape = x.shape();
  for (int64_t& extent : shape) extent = test.one_in(2) ? 1 : extent;
  return map(test.any_of({Op::add, Op::mul, Op::max}),
             {x, test.one_in(2) ? test.input(shape) : test.constant(shape)});
}

Value random_step(Case& test, Value x) {
  switch (test.between(0, 12)) {
    case 0: return shuffled(test, x);
    case 1: return regrouped(test, x);
    case 2: return sliced(test, x);
    case 3: return padded(test, x);
    case 4: return gathered(test, x);
    case 5: return pooled(test, x);
    case 6: return concat({x, map(Op::tanh, {x})}, any_axis(test, x));
    case 7: return softmax(x, any_axis(test, x));
    case 8: return norm(x, {some_axes(test, x), 0.1, test.one_in(2)});
    case 9: return x + reduce(test.any_of({Op::max, Op::min}), x, some_axes(test, x));
    case 10: return mean(map(Op::abs, {x}), some_axes(test, x));
    default: return with_broadcast_operand(test, x);
  }
}

TEST(CpuRegions, RandomChainsOfViewsMapsAndReductionsMatchTheReference) {
  for (int seed = 0; seed < case_count(300); ++seed) {
    Case test(seed);
    Shape shape(test.between(1, 4));
    do {
      for (int64_t& extent : shape) extent = test.any_of({1, 2, 3, 5, 8, 16, 24, 33, 64, 130, 1100, 4200});
    } while (element_count(shape) > 70000);
    std::vector<Value> outputs = {test.input(shape)};
    for (int64_t steps = test.between(1, 5); steps > 0; --steps) {
      if (test.one_in(6)) outputs.push_back(outputs.back());
      outputs.back() = random_step(test, outputs.back());
    }
    ASSERT_TRUE(test.matches(outputs, 2e-5)) << "seed " << seed;
  }
}

TEST(CpuRegions, LongSumsStayAccurate) {
  // The first extent is prime, so that the sum cannot be cut into equal parts.
  for (const Shape& shape : {Shape{1000003, 1}, Shape{1 << 20, 1}, Shape{65537, 16}, Shape{65536, 16}}) {
    Case test;
    EXPECT_TRUE(test.matches({reduce(Op::add, test.input(shape) + 10.1, {0})}, 3e-7));
  }
}

TEST(CpuRegions, ANormOverAFewLongColumnsIsCutIntoParts) {
  Case test;
  EXPECT_TRUE(test.matches({norm(test.input({2, 4096, 32}) + 3.0, {{1}, 1e-5})}));
  EXPECT_EQ(test.tactics(), "tiles + tiles + tiles\ntiles + tiles + tiles\ntiles\n");
}

TEST(CpuRegions, ASoftmaxOverAFewLongColumnsIsCutIntoParts) {
  Case test;
  EXPECT_TRUE(test.matches({softmax(test.input({2, 4096, 32}), 1)}));
  EXPECT_EQ(test.tactics(), "tiles + tiles + tiles + tiles + tiles\n");
}

TEST(CpuRegions, APrimeLengthIsCutIntoPartsAndWhatIsLeftOver) {
  for (const Shape& shape : {Shape{1, 15361, 128}, Shape{3, 4099, 20}, Shape{2, 67, 31, 16}}) {
    Case test;
    const Value x = test.input(shape);
    const Axes axes = shape.size() == 3 ? Axes{1} : Axes{1, 2};
    EXPECT_TRUE(test.matches({reduce(Op::add, x + 3.0, axes), reduce(Op::max, x, axes)}));
    EXPECT_TRUE(test.tactics().starts_with("tiles + tiles + tiles")) << test.tactics();
  }
}

TEST(CpuRegions, GroupsOfAFewChannelsAreNormalizedTogether) {
  for (const Shape& shape : {Shape{2, 1024, 8, 4}, Shape{1, 331, 32, 5}}) {
    Case test;
    EXPECT_TRUE(test.matches({norm(test.input(shape) + 3.0, {{1, 3}, 1e-5})}));
    EXPECT_NE(test.tactics(), "tiles\n");
  }
}

// Channels are last, so that each tap is a row in memory.
TEST(CpuRegions, ChainsOfTapsMatchTheReference) {
  for_each_instruction_set([] {
    for (const int64_t channels : {16, 21, 70, 1100}) {
      Case test(channels);
      const Value x = test.input({2, 7, 5, channels});
      const auto shifted = [&](int64_t by, double outside) {
        return slice_axis(pad(x, {0, 2, 1, 0}, {0, 2, 0, 0}, test.scalar(outside)), 1, by, 7);
      };
      const auto weighted = [&](int64_t by) { return shifted(by, 0) * test.input({1, 7, 6, 1}); };
      Value largest = shifted(0, -0.5);
      for (int64_t by = 1; by < 5; ++by) largest = map(Op::max, {largest, shifted(by, -INFINITY)});
      EXPECT_TRUE(test.matches({largest}, 0));
      EXPECT_TRUE(test.matches({shifted(0, 1) + shifted(1, 0) + shifted(4, 2)}, 0));
      EXPECT_TRUE(test.matches({weighted(0) + weighted(2) + weighted(3)}, 0));
    }
  });
}

// Channels are first, so that the padding cuts into each row of a tap.
TEST(CpuRegions, PoolsAlongRowsMatchTheReference) {
  for_each_instruction_set([] {
    for (int seed = 0; seed < case_count(60); ++seed) {
      Case test(seed);
      const DType dtype = test.any_of({DType::f32, DType::f32, DType::bf16, DType::u8, DType::i8});
      const Op op = dtype == DType::f32 && test.one_in(2) ? Op::add : Op::max;
      const Value x = test.input({3, 5, test.any_of<int64_t>({3, 12, 17, 40, 75, 2100})}, dtype);
      const Value padded = pad(x, {0, 1, test.any_of<int64_t>({1, 2, 35})}, {0, 1, test.between(12, 20)},
                               test.scalar(test.any_of({0, 3}), dtype));
      const Window sliding = {
          {test.between(1, 3), test.between(2, 5)}, {1, test.between(1, 2)}, {1, test.between(1, 3)}};
      ASSERT_TRUE(test.matches({reduce(op, window(padded, sliding), {3, 4})}, op == Op::max ? 0 : 1e-6))
          << "seed " << seed;
    }
  });
}

TEST(CpuRegions, ColumnsAreGatheredFromNearAndFar) {
  for_each_instruction_set([] {
    for (const int64_t count : {16, 45, 2100}) {
      Case test(count);
      for (const double step : {0.125, 0.6, 1.0, 1.1, 3.0, -0.5}) {
        const auto width = static_cast<int64_t>(std::abs(step) * static_cast<double>(count)) + 1;
        std::vector<int64_t> columns(count);
        for (int64_t i = 0; i < count; ++i)
          columns[i] = test.one_in(40) ? test.between(0, width - 1)
                                       : static_cast<int64_t>(step * static_cast<double>(i));
        EXPECT_TRUE(test.matches(
            {take(test.input({3, width}), test.input(Tensor::of_integers({count}, columns)), 1)}, 0));
      }
    }
  });
}

TEST(CpuRegions, StridedSlicesMoveEveryElement) {
  for_each_instruction_set([] {
    for (const DType dtype : {DType::f32, DType::f16, DType::bf16, DType::u8, DType::i8, DType::boolean}) {
      Case test;
      std::vector<Value> outputs;
      for (int64_t step = 1; step <= 5; ++step) {
        for (const int64_t count : {3, 16, 37}) {
          const Value x = test.input({2, (count - 1) * step + 1}, dtype);
          outputs.push_back(
              pad(slice(x, {0, 0}, {1, step}, {2, count}), {0, 9}, {0, 11}, test.scalar(0, dtype)));
        }
      }
      EXPECT_TRUE(test.matches(outputs, 0)) << name_of(dtype);
    }
  });
}

TEST(CpuRegions, TranspositionsMoveEveryElement) {
  for (const DType dtype : {DType::f32, DType::f16, DType::i64, DType::boolean}) {
    Case test;
    EXPECT_TRUE(test.matches({permute(test.input({2, 131, 70}, dtype), {0, 2, 1})}, 0));
  }
}

TEST(CpuRegions, AFewRowsAreInterleaved) {
  for_each_instruction_set([] {
    Case test;
    std::vector<Value> outputs;
    for (int64_t rows = 2; rows <= 5; ++rows) {
      for (const int64_t columns : {16, 37, 1500})
        outputs.push_back(permute(test.input({7, rows, columns}), {0, 2, 1}));
    }
    EXPECT_TRUE(test.matches(outputs, 0));
  });
}

TEST(CpuRegions, BitsDoNotDependOnTheNumberOfThreads) {
  Case test;
  const Value x = test.input({300, 700});
  const std::vector<Value> outputs = {softmax(x, 1), reduce(Op::add, x, {0}), reduce(Op::add, x, {0, 1})};
  test.build(outputs, Precision::fp32, 1);
  const std::vector<Tensor> alone = test.run();
  test.build(outputs, Precision::fp32, 3);
  const std::vector<Tensor> shared = test.run();
  for (size_t i = 0; i < alone.size(); ++i) EXPECT_EQ(difference(shared[i], alone[i]).max_abs, 0);
}

}  // namespace
}  // namespace outpace::cpu
