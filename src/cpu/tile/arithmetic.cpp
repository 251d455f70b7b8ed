#include "cpu/tile/arithmetic.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "cpu/simd/loops.h"
#include "reference/evaluator.h"

namespace outpace::cpu {
namespace {

// Narrow floats are computed as f32.

// Reads and writes any register one Scalar at a time, for the functions that have no loop of their own.
class Elements {
 public:
  explicit Elements(DType type) : type_(type), held_(held_as(type)) {}

  Scalar get(const void* values, int index) const {
    if (held_ == DType::i64) return {0, static_cast<const int64_t*>(values)[index]};
    if (held_ == DType::f64) return {static_cast<const double*>(values)[index], 0};
    const float value = static_cast<const float*>(values)[index];
    return {value, is_byte(type_) ? static_cast<int64_t>(value) : (value != 0 ? 1 : 0)};
  }

  void set(void* values, int index, Scalar value) const {
    if (held_ == DType::i64) {
      static_cast<int64_t*>(values)[index] = value.integer;
    } else if (held_ == DType::f64) {
      static_cast<double*>(values)[index] = value.real;
    } else {
      const int64_t whole = type_ == DType::boolean ? int64_t{value.integer != 0} : value.integer;
      static_cast<float*>(values)[index] =
          is_float(type_) ? static_cast<float>(value.real) : static_cast<float>(whole);
    }
  }

 private:
  DType type_, held_;
};

Action apply_by_definition(Op op, DType operand_type, DType result_type) {
  const DType rounded_to = op == Op::cast ? result_type : computed_as(result_type);
  const Elements first(op == Op::select ? DType::boolean : operand_type);
  const Elements others(operand_type);
  const Elements results(result_type);
  return [=, type = computed_as(operand_type)](const Tile& tile, const Operation& operation) {
    auto* out = tile.write<std::byte>(operation.result);
    std::array<Scalar, 3> operands;
    for (int i = 0; i < tile.count(operation.level); ++i) {
      for (size_t k = 0; k < operation.operands.size(); ++k) {
        operands[k] = (k == 0 ? first : others).get(tile.values[operation.operands[k]], i);
      }
      results.set(out, i, evaluate_scalar(op, type, rounded_to, operands.data()));
    }
  };
}

template <typename From, typename To>
void convert(const Tile& tile, const Operation& operation) {
  const From* in = tile.read<From>(operation.operands[0]);
  std::transform(in, in + tile.count(operation.level), tile.write<To>(operation.result),
                 [](From value) { return static_cast<To>(value); });
}

struct Smaller {
  int64_t operator()(int64_t left, int64_t right) const { return std::min(left, right); }
};

struct Larger {
  int64_t operator()(int64_t left, int64_t right) const { return std::max(left, right); }
};

template <typename T, typename Function, typename Result = T>
void combine(const Tile& tile, const Operation& operation) {
  const T* left = tile.read<T>(operation.operands[0]);
  const T* right = tile.read<T>(operation.operands[1]);
  std::transform(left, left + tile.count(operation.level), right, tile.write<Result>(operation.result),
                 Function());
}

template <typename T>
void repeat(const Tile& tile, const Operation& operation) {
  const T* in = tile.read<T>(operation.operands[0]);
  T* out = tile.write<T>(operation.result);
  for (int row = 0; row < tile.rows; ++row) out = std::fill_n(out, tile.columns, in[row]);
}

template <typename T>
Action ring_loop(Op op) {
  switch (op) {
    case Op::add: return combine<T, std::plus<>>;
    case Op::sub: return combine<T, std::minus<>>;
    case Op::mul: return combine<T, std::multiplies<>>;
    default: return nullptr;
  }
}

struct ShiftLeft {
  uint64_t operator()(uint64_t bits, uint64_t places) const { return places < 64 ? bits << places : 0; }
};

struct ShiftRight {
  uint64_t operator()(uint64_t bits, uint64_t places) const { return places < 64 ? bits >> places : 0; }
};

// Random numbers are made of these.
Action uint64_loop(Op op) {
  switch (op) {
    case Op::bit_xor: return combine<uint64_t, std::bit_xor<>>;
    case Op::shift_left: return combine<uint64_t, ShiftLeft>;
    case Op::shift_right: return combine<uint64_t, ShiftRight>;
    default: return ring_loop<uint64_t>(op);
  }
}

// A function of 64 bits, wrapped to a narrower integer.
template <typename Narrow, typename Function>
struct Wrapped {
  int64_t operator()(uint64_t left, uint64_t right) const {
    return static_cast<Narrow>(Function()(left, right));
  }
};

Action int32_loop(Op op) {
  switch (op) {
    case Op::add: return combine<int64_t, Wrapped<int32_t, std::plus<>>>;
    case Op::sub: return combine<int64_t, Wrapped<int32_t, std::minus<>>>;
    case Op::mul: return combine<int64_t, Wrapped<int32_t, std::multiplies<>>>;
    default: return nullptr;
  }
}

template <typename Integer>
Action truncation_to(DType type) {
  return [type](const Tile& tile, const Operation& operation) {
    const auto* in = tile.read<float>(operation.operands[0]);
    std::transform(
        in, in + tile.count(operation.level), tile.write<int64_t>(operation.result), [&](double value) {
          if (value >= std::numeric_limits<Integer>::min() && value <= std::numeric_limits<Integer>::max())
            return static_cast<int64_t>(value);
          const Scalar operand = {value, 0};
          return evaluate_scalar(Op::cast, DType::f32, type, &operand).integer;
        });
  };
}

Action truncation_loop(DType type) {
  switch (type) {
    case DType::i32:
    case DType::i64: return truncation_to<int32_t>(type);
    default: return nullptr;
  }
}

template <typename T>
void choose(const Tile& tile, const Operation& operation) {
  const auto* conditions = tile.read<float>(operation.operands[0]);
  const std::array<const T*, 2> choices = {tile.read<T>(operation.operands[2]),
                                           tile.read<T>(operation.operands[1])};
  T* out = tile.write<T>(operation.result);
  for (int i = 0, count = tile.count(operation.level); i < count; ++i)
    out[i] = choices[conditions[i] != 0][i];
}

// Integers of every type but u64 are ordered as the i64 that holds them.
bool is_ordered_as_i64(DType type) { return held_as(type) == DType::i64 && type != DType::u64; }

Action integer_order_loop(Op op) {
  switch (op) {
    case Op::min: return combine<int64_t, Smaller>;
    case Op::max: return combine<int64_t, Larger>;
    case Op::equal: return combine<int64_t, std::equal_to<>, float>;
    case Op::less: return combine<int64_t, std::less<>, float>;
    case Op::less_equal: return combine<int64_t, std::less_equal<>, float>;
    default: return nullptr;
  }
}

struct Power {
  float operator()(float base, float exponent) const { return std::pow(base, exponent); }
};

template <float (*function)(float)>
void call_each(const Tile& tile, const Operation& operation) {
  const auto* in = tile.read<float>(operation.operands[0]);
  std::transform(in, in + tile.count(operation.level), tile.write<float>(operation.result), function);
}

Action float_library_loop(Op op) {
  switch (op) {
    case Op::expm1: return call_each<expm1f>;
    case Op::log: return call_each<logf>;
    case Op::log1p: return call_each<log1pf>;
    case Op::sin: return call_each<sinf>;
    case Op::cos: return call_each<cosf>;
    case Op::pow: return combine<float, Power>;
    default: return nullptr;
  }
}

template <typename From, typename Function>
Action each_element(Function function) {
  return [function](const Tile& tile, const Operation& operation) {
    const From* in = tile.read<From>(operation.operands[0]);
    std::transform(in, in + tile.count(operation.level),
                   tile.write<std::invoke_result_t<Function, From>>(operation.result), function);
  };
}

Action bit_cast_loop(DType from, DType to) {
  switch (from) {
    case DType::f16: return each_element<float>([](float x) -> int64_t { return to_f16(x); });
    case DType::bf16: return each_element<float>([](float x) -> int64_t { return to_bf16(x); });
    case DType::f32:
      return each_element<float>([](float x) -> int64_t { return std::bit_cast<uint32_t>(x); });
    case DType::f64: return each_element<double>([](double x) { return std::bit_cast<int64_t>(x); });
    case DType::u16: return each_element<int64_t>(to == DType::f16 ? from_f16 : from_bf16);
    case DType::u32:
      return each_element<int64_t>([](int64_t x) { return std::bit_cast<float>(static_cast<uint32_t>(x)); });
    default: return each_element<int64_t>([](int64_t x) { return std::bit_cast<double>(x); });
  }
}

// The common functions that have no vector loop, where C++'s own give the defined result.
Action plain_loop(Op op, DType operand_type, DType result_type) {
  const DType from = computed_as(operand_type);
  if (op == Op::bit_cast) return bit_cast_loop(operand_type, result_type);
  if (op == Op::to_float8) return each_element<float>([](float x) -> float { return to_f8(x); });
  if (op == Op::from_float8)
    return each_element<float>([](float code) { return from_f8(static_cast<uint8_t>(code)); });
  if (op == Op::select) return from == DType::f64 ? choose<double> : choose<int64_t>;
  if (Action loop = is_ordered_as_i64(from) ? integer_order_loop(op) : nullptr) return loop;
  if (op != Op::cast) {
    if (from == DType::f32) return float_library_loop(op);
    if (from == DType::f64) return ring_loop<double>(op);
    if (from == DType::i32) return int32_loop(op);
    if (from == DType::u64) return uint64_loop(op);
    return from == DType::i64 ? ring_loop<uint64_t>(op) : nullptr;
  }
  if (is_byte(from) && (result_type == DType::i32 || result_type == DType::i64))
    return convert<float, int64_t>;
  if (from == DType::f32 && result_type == DType::f64) return convert<float, double>;
  if (Action loop = from == DType::f32 ? truncation_loop(result_type) : nullptr) return loop;
  if (result_type != DType::f32 || from == DType::u64) return nullptr;
  if (from == DType::f64) return convert<double, float>;
  return held_as(from) == DType::i64 ? convert<int64_t, float> : nullptr;
}

bool is_logical(Op op) {
  return op == Op::bit_not || op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor;
}

// Whether the vector loop for `op`, if there is one, is right for `type`.
bool has_float_meaning(Op op, DType type) {
  if (is_byte(type)) return op == Op::min || op == Op::max || (op >= Op::equal && op <= Op::select);
  if (type != DType::boolean) return held_as(type) == DType::f32 && !is_logical(op);
  return is_logical(op) || op == Op::min || op == Op::max || op == Op::equal || op == Op::select;
}

Action fold_by_definition(Op op, DType type) {
  const DType wide = accumulator_type(op, type);
  return [=, values = Elements(type), totals = Elements(wide)](const Tile& tile, const Operation& operation) {
    const void* in = tile.values[operation.operands[0]];
    auto* out = tile.write<std::byte>(operation.result);
    const int width = operation.level == Level::row ? tile.columns : 1;
    for (int target = 0; target < tile.count(operation.level); ++target) {
      std::array<Scalar, 2> pair = {totals.get(out, target)};
      for (int i = 0; i < width; ++i) {
        pair[1] = values.get(in, target * width + i);
        pair[0] = evaluate_scalar(op, wide, wide, pair.data());
      }
      totals.set(out, target, pair[0]);
    }
  };
}

template <typename T, typename Function>
void fold_plainly(const Tile& tile, const Operation& operation) {
  const T* in = tile.read<T>(operation.operands[0]);
  T* totals = tile.write<T>(operation.result);
  const int width = operation.level == Level::row ? tile.columns : 1;
  for (int i = 0, count = tile.count(operation.level); i < count; ++i, in += width) {
    totals[i] = std::accumulate(in, in + width, totals[i], Function());
  }
}

Action scalar_fold(Op op, DType type) {
  if (op == Op::add && type == DType::f64) return fold_plainly<double, std::plus<>>;
  if (op == Op::add && type == DType::i64) return fold_plainly<uint64_t, std::plus<>>;
  if (op == Op::add && type == DType::i32) return fold_plainly<int64_t, Wrapped<int32_t, std::plus<>>>;
  if (op == Op::min && is_ordered_as_i64(type)) return fold_plainly<int64_t, Smaller>;
  if (op == Op::max && is_ordered_as_i64(type)) return fold_plainly<int64_t, Larger>;
  return fold_by_definition(op, type);
}

Action fold_rows(Op op, SimdLoops::Fold fold) {
  return [op, fold](const Tile& tile, const Operation& operation) {
    const auto* in = tile.read<float>(operation.operands[0]);
    for (int row = 0; row < tile.rows; ++row, in += tile.columns) {
      const float folded = fold(in, tile.columns);
      if (op == Op::add) {
        tile.write<double>(operation.result)[row] += folded;
      } else {
        float& total = tile.write<float>(operation.result)[row];
        if (std::isnan(folded) || (op == Op::max ? folded > total : folded < total)) total = folded;
      }
    }
  };
}

}  // namespace

Action fill(DType type, Scalar value) {
  return [=, elements = Elements(type)](const Tile& tile, const Operation& operation) {
    auto* out = tile.write<std::byte>(operation.result);
    for (int row = 0; row < tile.rows; ++row) elements.set(out, row, value);
  };
}

Action apply(Op op, DType operand_type, DType result_type) {
  SimdLoops::Map loop = has_float_meaning(op, operand_type) ? simd_loops().map(op) : nullptr;
  if (op == Op::cast && is_byte(result_type) && computed_as(operand_type) == DType::f32)
    loop = simd_loops().cast(DType::f32, result_type);
  if (loop != nullptr) {
    return [loop](const Tile& tile, const Operation& operation) {
      std::array<const float*, 3> operands{};
      for (size_t k = 0; k < operation.operands.size(); ++k)
        operands[k] = tile.read<float>(operation.operands[k]);
      loop(tile.write<float>(operation.result), operands.data(), tile.count(operation.level));
    };
  }
  if (Action plain = plain_loop(op, operand_type, result_type)) return plain;
  return apply_by_definition(op, operand_type, result_type);
}

bool is_free_cast(DType from, DType to) {
  if (is_half(to)) return from == DType::boolean;
  const bool is_widest = to == held_as(to) || to == DType::u64;
  return from == to || (is_widest && held_as(from) == held_as(to));
}

Action expand(DType type) {
  if (held_as(type) == DType::f32) {
    return [loop = simd_loops().repeat](const Tile& tile, const Operation& operation) {
      loop(tile.write<float>(operation.result), tile.read<float>(operation.operands[0]), tile.rows,
           tile.columns);
    };
  }
  return type == DType::f64 ? repeat<double> : repeat<int64_t>;
}

DType accumulator_type(Op op, DType type) {
  return is_float(type) && (op == Op::add || op == Op::mul) ? DType::f64 : computed_as(type);
}

Action accumulate(Op op, DType type, Level accumulator_level) {
  const SimdLoops& simd = simd_loops();
  if (!has_float_meaning(op, type) || simd.fold(op) == nullptr) return scalar_fold(op, type);
  if (accumulator_level == Level::row) return fold_rows(op, simd.fold(op));
  if (op == Op::add) {
    return [add = simd.add_widened](const Tile& tile, const Operation& operation) {
      add(tile.write<double>(operation.result), tile.read<float>(operation.operands[0]),
          tile.count(Level::element));
    };
  }
  return [loop = simd.map(op)](const Tile& tile, const Operation& operation) {
    auto* totals = tile.write<float>(operation.result);
    const std::array<const float*, 2> operands = {totals, tile.read<float>(operation.operands[0])};
    loop(totals, operands.data(), tile.count(Level::element));
  };
}

}  // namespace outpace::cpu
