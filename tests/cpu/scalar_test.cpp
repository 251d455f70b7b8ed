#include <cfloat>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "cpu/harness.h"

namespace outpace::cpu {
namespace {

constexpr DType kAllTypes[] = {DType::f32, DType::f16, DType::bf16,   DType::f64, DType::i8,
                               DType::i16, DType::i32, DType::i64,    DType::u8,  DType::u16,
                               DType::u32, DType::u64, DType::boolean};

// All pairs of awkward values, as two operands.
std::pair<Tensor, Tensor> awkward_pairs(DType dtype) {
  const std::vector<double> values = {0,    1,   -1,  0.5,  2.5,  -3,       7,         64,
                                      -128, 300, 7e4, -3e9, 1e19, INFINITY, -INFINITY, NAN};
  std::vector<double> left;
  std::vector<double> right;
  for (const double value : values) {
    left.insert(left.end(), values.size(), value);
    right.insert(right.end(), values.begin(), values.end());
  }
  return {Tensor::of(dtype, {std::ssize(left)}, left), Tensor::of(dtype, {std::ssize(left)}, right)};
}

::testing::AssertionResult elements_match(const Tensor& actual, const Tensor& expected, double relative,
                                          double absolute) {
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double got = actual.real_at(i);
    const double wanted = expected.real_at(i);
    const bool close =
        got == wanted || (std::isnan(got) && std::isnan(wanted)) ||
        (std::isfinite(wanted) && std::abs(got - wanted) <= relative * std::abs(wanted) + absolute);
    if (is_float(expected.dtype()) ? close : actual.get(i).integer == expected.get(i).integer) continue;
    return ::testing::AssertionFailure() << "element " << i << " is " << got << " and not " << wanted;
  }
  return ::testing::AssertionSuccess();
}

double rounding_of(DType dtype) {
  if (dtype == DType::f16) return 1e-3;
  if (dtype == DType::bf16) return 8e-3;
  return dtype == DType::f32 ? 1e-6 : 0;
}

void expect_every_function_matches(DType dtype) {
  Case test;
  const auto [left, right] = awkward_pairs(dtype);
  const Value x = test.input(left);
  const Value y = test.input(right);
  std::vector<Value> outputs = {select(test.input(left.shape(), DType::boolean), x, y)};
  for (const DType target : kAllTypes) outputs.push_back(cast(x, target));
  for (auto op = Op::neg; op != Op::select; op = static_cast<Op>(static_cast<int>(op) + 1)) {
    try {
      outputs.push_back(arity(op) == 1 ? map(op, {x}) : map(op, {x, y}));
    } catch (const Error&) {  // not defined on this type
    }
  }
  test.build(outputs);
  const std::vector<Tensor> actual = test.run();
  const std::vector<Tensor> expected = test.expected();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string_view name =
        outputs[i].kind() == Kind::map ? name_of(outputs[i].node().as<Op>()) : "copy";
    EXPECT_TRUE(elements_match(actual[i], expected[i], name == "cast" ? 0 : rounding_of(dtype), 0))
        << name << " of " << name_of(dtype) << " to " << name_of(outputs[i].dtype());
  }
}

TEST(CpuScalars, EveryFunctionOfEveryTypeMatchesItsDefinition) {
  for_each_instruction_set([] {
    for (const DType dtype : kAllTypes) expect_every_function_matches(dtype);
  });
}

TEST(CpuScalars, VectorFunctionsAreAccurateOverTheirWholeRange) {
  std::vector<double> values;
  for (double size = 1e-6; size < 120; size *= 1.004) values.insert(values.end(), {size, -size});
  for_each_instruction_set([&] {
    for (const Op op : {Op::exp, Op::tanh, Op::erf, Op::sigmoid, Op::softplus, Op::gelu, Op::gelu_tanh}) {
      Case test;
      test.build({map(op, {test.input(Tensor::of(DType::f32, {std::ssize(values)}, values))})});
      // Far in GELU's negative tail, the rounding of x * x alone exceeds the relative bound.
      const double absolute = op == Op::gelu || op == Op::gelu_tanh ? 1e-8 : 2 * FLT_TRUE_MIN;
      EXPECT_TRUE(elements_match(test.run()[0], test.expected()[0], 1e-6, absolute)) << name_of(op);
    }
  });
}

TEST(CpuScalars, NoResultDependsOnItsNeighbours) {
  for_each_instruction_set([] {
    for (const Op op : {Op::exp, Op::sigmoid}) {
      Case test;
      const Tensor alone = test.random_tensor({1000});
      Tensor beside_extremes(DType::f32, {1000});
      for (int i = 0; i < 1000; ++i)
        beside_extremes.data<float>()[i] = i % 50 == 0 ? -95 : alone.data<float>()[i];
      test.build({map(op, {test.input(alone)}), map(op, {test.input(beside_extremes)})});
      const std::vector<Tensor> results = test.run();
      for (int i = 0; i < 1000; ++i) EXPECT_EQ(results[0].real_at(i) == results[1].real_at(i), i % 50 != 0);
    }
  });
}

TEST(CpuScalars, FunctionsWithARangeAreAccurateOnBothSidesOfItsEnds) {
  std::vector<double> values = {1, -1};
  for (double size = 1e-42; size<1e38; size *= size> 0.1 && size < 1e5 ? 1.001 : 1.1)
    values.insert(values.end(), {size, -size});
  for (int quarters = 1; quarters < 30000; quarters += 7) values.push_back(quarters * std::numbers::pi / 2);
  for_each_instruction_set([&] {
    for (const Op op : {Op::log, Op::log1p, Op::sin, Op::cos, Op::asin, Op::acos, Op::atan}) {
      Case test;
      test.build({map(op, {test.input(Tensor::of(DType::f32, {std::ssize(values)}, values))})});
      EXPECT_TRUE(elements_match(test.run()[0], test.expected()[0], 1e-6, 2 * FLT_TRUE_MIN)) << name_of(op);
    }
  });
}

TEST(CpuScalars, ReductionsOfEveryTypeMatchAlongRowsAndColumns) {
  for_each_instruction_set([] {
    for (const DType dtype : kAllTypes) {
      Case test;
      const Value x = test.input({37, 45}, dtype);
      std::vector<Value> outputs;
      for (const Op op : {Op::add, Op::mul, Op::min, Op::max}) {
        if (dtype == DType::boolean && (op == Op::add || op == Op::mul)) continue;
        outputs.insert(outputs.end(), {reduce(op, x, {0}), reduce(op, x, {1})});
      }
      EXPECT_TRUE(test.matches(outputs, dtype == DType::f64 ? 1e-14 : rounding_of(dtype)));
    }
  });
}

TEST(CpuScalars, CastsToIntegersTruncateOnBothSidesOfTheRangeOfInt32) {
  for (const double largest : {2147483520.0, 2147483648.0}) {
    for (const DType from : {DType::f32, DType::f64}) {
      Case test;
      const Value x =
          test.input(Tensor::of(from, {7}, {0.9, -0.9, 1.5, -2.5, 1e6 + 0.75, largest, -largest}));
      EXPECT_TRUE(test.matches({cast(x, DType::i32), cast(x, DType::i64)}, 0));
    }
  }
}

TEST(CpuScalars, ExtremaOfUnsignedIntegersHaveNoSign) {
  for_each_instruction_set([] {
    Case test;
    Tensor values = test.random_tensor({37, 37}, DType::u64);
    for (int64_t i = 0; i < 37; ++i) values.data<uint64_t>()[i * 38] = uint64_t{3} << 62;
    const Value x = test.input(values);
    EXPECT_TRUE(test.matches({reduce(Op::max, x, {1}), reduce(Op::min, x, {1})}, 0));
  });
}

TEST(CpuScalars, ExtremaPropagateNanFromAnyPosition) {
  for_each_instruction_set([] {
    Case test;
    Tensor values = test.random_tensor({70, 70});
    for (int64_t i = 0; i < 70; i += 3) values.data<float>()[i * 71] = NAN;
    const Value x = test.input(values);
    EXPECT_TRUE(test.matches(
        {reduce(Op::max, x, {0}), reduce(Op::max, x, {1}), reduce(Op::min, x, {0}), reduce(Op::min, x, {1})},
        0));
  });
}

}  // namespace
}  // namespace outpace::cpu
