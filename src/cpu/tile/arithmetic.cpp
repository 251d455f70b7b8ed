#include "cpu/tile/arithmetic.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/simd/loops.h"
#include "cpu/tile/scalar_loops.h"

namespace outpace::cpu {
namespace {

template <typename T>
void repeat(const Tile& tile, const Operation& operation) {
  const T* in = tile.read<T>(operation.operands[0]);
  T* out = tile.write<T>(operation.result);
  for (int row = 0; row < tile.rows; ++row) out = std::fill_n(out, tile.columns, in[row]);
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
  return with_held_type(type, [&]<typename Held>(Held) -> Action {
    return [number = held_value<Held>(type, value)](const Tile& tile, const Operation& operation) {
      std::fill_n(tile.write<Held>(operation.result), tile.rows, number);
    };
  });
}

Action apply(Op op, DType operand_type, DType result_type) {
  SimdLoops::Map loop = has_float_meaning(op, operand_type) ? simd_loops().map(op) : nullptr;
  if (op == Op::cast && (is_byte(result_type) || is_half(result_type)) &&
      computed_as(operand_type) == DType::f32)
    loop = simd_loops().cast(DType::f32, result_type);
  if (loop != nullptr) {
    return [loop](const Tile& tile, const Operation& operation) {
      std::array<const float*, 3> operands{};
      for (size_t k = 0; k < operation.operands.size(); ++k)
        operands[k] = tile.read<float>(operation.operands[k]);
      loop(tile.write<float>(operation.result), operands.data(), tile.count(operation.level));
    };
  }
  if (const SimdLoops::LongMap on_longs = simd_loops().long_map(op, operand_type)) {
    return [on_longs](const Tile& tile, const Operation& operation) {
      std::array<const void*, 3> operands{};
      for (size_t k = 0; k < operation.operands.size(); ++k)
        operands[k] = tile.read<void>(operation.operands[k]);
      on_longs(tile.write<std::byte>(operation.result), operands.data(), tile.count(operation.level));
    };
  }
  return scalar_map(op, operand_type, result_type);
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
  if (const SimdLoops::LongFold fold = simd.long_fold(op, type);
      fold != nullptr && accumulator_level == Level::row) {
    return [fold](const Tile& tile, const Operation& operation) {
      const auto* in = tile.read<int64_t>(operation.operands[0]);
      auto* totals = tile.write<int64_t>(operation.result);
      for (int row = 0; row < tile.rows; ++row, in += tile.columns)
        totals[row] = fold(totals[row], in, tile.columns);
    };
  }
  if (const SimdLoops::LongMap loop = simd.long_map(op, type);
      loop != nullptr && accumulator_level == Level::element) {
    return [loop](const Tile& tile, const Operation& operation) {
      auto* totals = tile.write<int64_t>(operation.result);
      const std::array<const void*, 2> operands = {totals, tile.read<void>(operation.operands[0])};
      loop(totals, operands.data(), tile.count(Level::element));
    };
  }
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
