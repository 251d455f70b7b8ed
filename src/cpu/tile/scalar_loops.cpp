#include "cpu/tile/scalar_loops.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/wrapping.h"
#include "reference/scalar_functions.h"

namespace outpace::cpu {
namespace {

// Calls `use` with a zero of the C++ type in which registers hold `type`, and with `op` as a function of two
// such.
template <Op op, typename Use>
Action with_definition(DType type, Use use) {
  const auto real = [](auto x, auto y) { return reference::real_function(op, x, y); };
  if (type == DType::f64) return use(double{}, real);
  if (is_float(type)) return use(float{}, real);
  if (type == DType::u64) {
    return use(int64_t{}, [](int64_t x, int64_t y) {
      return static_cast<int64_t>(reference::integer_function<uint64_t>(op, x, y, 64));
    });
  }
  const auto integer = [wrap = Wrapping(type), width = 8U * size_of(type)](auto x, auto y) {
    const uint64_t bits = reference::integer_function<int64_t>(op, x, y, width);
    return static_cast<decltype(x)>(op == Op::min || op == Op::max ? static_cast<int64_t>(bits) : wrap(bits));
  };
  return held_as(type) == DType::f32 ? use(float{}, integer) : use(int64_t{}, integer);
}

template <Op op = Op::neg>
Action function_loop(Op wanted, DType type) {
  if constexpr (op != Op::less_equal) {
    if (wanted != op) return function_loop<static_cast<Op>(static_cast<int>(op) + 1)>(wanted, type);
  }
  return with_definition<op>(type, []<typename Held>(Held, auto function) -> Action {
    using Result = std::conditional_t<op == Op::is_nan || op >= Op::equal, float, Held>;
    return [function](const Tile& tile, const Operation& operation) {
      const Held* x = tile.read<Held>(operation.operands.front());
      std::transform(x, x + tile.count(operation.level), tile.read<Held>(operation.operands.back()),
                     tile.write<Result>(operation.result), function);
    };
  });
}

template <typename Held, typename Total, typename Function>
Action fold_loop(Function function) {
  return [function](const Tile& tile, const Operation& operation) {
    const Held* in = tile.read<Held>(operation.operands[0]);
    Total* totals = tile.write<Total>(operation.result);
    const int count = tile.count(operation.level), width = tile.columns;
    if (operation.level == Level::element) {
      std::transform(totals, totals + count, in, totals, function);
      return;
    }
    for (int i = 0; i < count; ++i, in += width) totals[i] = std::reduce(in, in + width, totals[i], function);
  };
}

template <Op op>
Action fold_loop(DType type) {
  if (computed_as(type) == DType::f32 && (op == Op::add || op == Op::mul)) {
    return fold_loop<float, double>(
        [](double total, double x) { return reference::real_function(op, total, x); });
  }
  return with_definition<op>(
      type, []<typename Held>(Held, auto function) { return fold_loop<Held, Held>(function); });
}

template <typename T>
void choose(const Tile& tile, const Operation& operation) {
  const auto* conditions = tile.read<float>(operation.operands[0]);
  const T *if_true = tile.read<T>(operation.operands[1]), *if_false = tile.read<T>(operation.operands[2]);
  T* out = tile.write<T>(operation.result);
  for (int i = 0, count = tile.count(operation.level); i < count; ++i) {
    const auto mask = static_cast<int64_t>(conditions[i] != 0 ? -1 : 0);  // a branch would not be vectorized
    out[i] = std::bit_cast<T>((std::bit_cast<int64_t>(if_true[i]) & mask) |
                              (std::bit_cast<int64_t>(if_false[i]) & ~mask));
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

// Values almost always lie within the range of int32, where C++ truncates as ONNX does, and in vectors.
template <typename From>
Action truncation_loop(Action in_general) {
  return [in_general = std::move(in_general)](const Tile& tile, const Operation& operation) {
    const From* in = tile.read<From>(operation.operands[0]);
    const int count = tile.count(operation.level);
    int in_range = 0;
    for (int i = 0; i < count; ++i) in_range += std::abs(in[i]) < From{0x1p31} ? 1 : 0;
    if (in_range < count) return in_general(tile, operation);
    std::transform(in, in + count, tile.write<int64_t>(operation.result),
                   [](From x) { return static_cast<int32_t>(x); });
  };
}

Action cast_loop(DType from, DType to) {
  return with_held_type(from, [&]<typename From>(From) -> Action {
    if (to == DType::boolean) return each_element<From>([](From x) { return x != 0 ? 1.0F : 0.0F; });
    return with_held_type(to, [&]<typename To>(To) -> Action {
      if (!is_float(from) && !is_float(to)) {
        return each_element<From>(
            [wrap = Wrapping(to)](From x) { return static_cast<To>(wrap(static_cast<int64_t>(x))); });
      }
      if (is_float(to) && !is_half(to) && from != DType::u64)
        return each_element<From>([](From x) { return static_cast<To>(x); });
      Action in_general = each_element<From>([=](From x) {
        const Scalar value = is_float(from) ? Scalar{.real = static_cast<double>(x)}
                                            : Scalar{.integer = static_cast<int64_t>(x)};
        return held_value<To>(to, convert(value, from, to));
      });
      if constexpr (std::is_floating_point_v<From>) {
        if (is_float(from) && (to == DType::i32 || to == DType::i64))
          return truncation_loop<From>(in_general);
      }
      return in_general;
    });
  });
}

}  // namespace

Action scalar_map(Op op, DType operand_type, DType result_type) {
  switch (op) {
    case Op::cast: return cast_loop(operand_type, result_type);
    case Op::bit_cast: return bit_cast_loop(operand_type, result_type);
    case Op::to_float8: return each_element<float>([](float x) -> float { return to_f8(x); });
    case Op::from_float8:
      return each_element<float>([](float code) { return from_f8(static_cast<uint8_t>(code)); });
    case Op::select: return operand_type == DType::f64 ? choose<double> : choose<int64_t>;
    default: return function_loop(op, operand_type);
  }
}

Action scalar_fold(Op op, DType type) {
  switch (op) {
    case Op::add: return fold_loop<Op::add>(type);
    case Op::mul: return fold_loop<Op::mul>(type);
    case Op::min: return fold_loop<Op::min>(type);
    default: return fold_loop<Op::max>(type);
  }
}

}  // namespace outpace::cpu
