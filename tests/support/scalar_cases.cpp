#include <array>
#include <cmath>

#include "base/error.h"
#include "support/case_builder.h"

namespace outpace::testing {
namespace {

constexpr int kTypeCount = static_cast<int>(DType::boolean) + 1;

// All pairs of awkward values, as two inputs. Infinities become an integer type's limits.
std::pair<Value, Value> awkward_pairs(CaseBuilder& make, DType dtype) {
  const std::vector<double> values = {0,  -0.0, 1,   -1,  0.5,  -0.75, 2.5,      -3,        7,  31,
                                      64, -128, 300, 7e4, -3e9, 1e19,  INFINITY, -INFINITY, NAN};
  std::vector<double> left, right;
  for (const double value : values) {
    left.insert(left.end(), values.size(), value);
    right.insert(right.end(), values.begin(), values.end());
  }
  const Shape shape = {std::ssize(left)};
  return {make.input(Tensor::of(dtype, shape, left)), make.input(Tensor::of(dtype, shape, right))};
}

bool rounds(Op op, DType dtype) {
  return is_float(dtype) && ((op >= Op::sqrt && op <= Op::gelu_tanh) || (op >= Op::add && op <= Op::pow));
}

void add_functions(std::vector<EdgeCase>& cases, DType dtype, bool rounded) {
  CaseBuilder make;
  const auto [x, y] = awkward_pairs(make, dtype);
  for (auto op = Op::neg; op != Op::select; op = static_cast<Op>(static_cast<int>(op) + 1)) {
    if (accepts(op, dtype) && rounds(op, dtype) == rounded)
      make.output(std::string(name_of(op)), arity(op) == 1 ? map(op, {x}) : map(op, {x, y}));
  }
  if (!rounded) make.output("select", select(make.input(x.shape(), DType::boolean), x, y));
  cases.push_back(
      make.finish(fmt::format("{} functions of {}", rounded ? "rounded" : "exact", name_of(dtype)), {},
                  rounded ? rounding_error_of(dtype) : 0));
}

void add_casts(std::vector<EdgeCase>& cases, DType dtype) {
  CaseBuilder make;
  const Value x = awkward_pairs(make, dtype).second;
  for (int type = 0; type < kTypeCount; ++type) {
    const auto target = static_cast<DType>(type);
    make.output(std::string(name_of(target)), cast(x, target));
  }
  cases.push_back(make.finish(fmt::format("casts from {}", name_of(dtype)), {}, 0));
}

void add_round_trips(std::vector<EdgeCase>& cases) {
  CaseBuilder make;
  const Value steps = map(Op::round, {awkward_pairs(make, DType::f32).second});
  for (const DType byte : {DType::i8, DType::u8}) {
    make.output(fmt::format("through {}", name_of(byte)), cast(cast(steps, byte), DType::f32));
    make.output(fmt::format("through {} with a zero point", name_of(byte)),
                cast(cast(steps + 100.0, byte), DType::f32) + -100.0);
  }
  cases.push_back(make.finish("floats that are quantized and read back", {}, 0));
}

// The outputs are integers or are compared with NaN as one number, so a NaN's payload is checked on its way
// in.
void add_bit_casts(std::vector<EdgeCase>& cases, DType dtype) {
  CaseBuilder make;
  Tensor patterns(dtype, {64});
  // No float32 is a signalling NaN, which the interpreter of plans would make quiet.
  constexpr std::array<uint8_t, 7> kBytes = {0xC5, 0xFF, 0xFF, 0x00, 0x2B, 0xFD, 0x3C};
  for (int64_t i = 0; i < patterns.byte_size(); ++i) patterns.data<uint8_t>()[i] = kBytes[i % kBytes.size()];
  const Value x = make.input(patterns), word = bit_cast(x, unsigned_like(dtype));
  make.output("bits", word);
  make.output("numbers", bit_cast(map(Op::bit_not, {word}), dtype));
  make.output("bits of a computed number", bit_cast(cast(make.input({64}, DType::u8), dtype), word.dtype()));
  cases.push_back(make.finish(fmt::format("bit casts of {}", name_of(dtype)), {}, 0));
}

void add_reductions(std::vector<EdgeCase>& cases, DType dtype) {
  CaseBuilder make;
  const Value x = make.input({37, 40}, dtype);
  Tensor with_nan = Tensor::of(dtype, {}, {1}).gathered({37, 40}, {0, 0}, 0);
  for (int64_t i = 0; i < 37; i += 3) with_nan.set(i * 41, Scalar::of(dtype, is_float(dtype) ? NAN : 0));
  const Value diagonal = make.input(with_nan);
  for (const int axis : {0, 1}) {
    for (const Op op : {Op::add, Op::mul, Op::min, Op::max}) {
      if (!accepts(op, dtype)) continue;
      const std::string name = fmt::format("{} along axis {}", name_of(op), axis);
      make.output(name, reduce(op, x, {axis}));
      if (op == (axis == 0 ? Op::min : Op::max) && (is_float(dtype) || dtype == DType::boolean))
        make.output(name + " of a diagonal", reduce(op, diagonal, {axis}));
    }
  }
  cases.push_back(make.finish(fmt::format("reductions of {}", name_of(dtype)), {}, rounding_error_of(dtype)));
}

}  // namespace

std::vector<EdgeCase> scalar_cases() {
  std::vector<EdgeCase> cases;
  for (int type = 0; type < kTypeCount; ++type) {
    const auto dtype = static_cast<DType>(type);
    add_functions(cases, dtype, false);
    if (is_float(dtype)) add_functions(cases, dtype, true);
    add_casts(cases, dtype);
    if (is_float(dtype)) add_bit_casts(cases, dtype);
    add_reductions(cases, dtype);
  }
  add_round_trips(cases);
  return cases;
}

}  // namespace outpace::testing
