#include "cpu/tile/addressing.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

#include "cpu/simd/loops.h"
#include "cpu/tile/transposition.h"

namespace outpace::cpu {
namespace {

// How each type of memory becomes the type that registers hold, and back.
template <typename StoredType, typename HeldType>
struct Plain {
  using Stored = StoredType;
  using Held = HeldType;
  static Held widen(Stored value) { return static_cast<Held>(value); }  // NOLINT(bugprone-signed-char-misuse)
  static Stored narrow(Held value) { return static_cast<Stored>(value); }
};

struct Boolean : Plain<uint8_t, float> {
  static float widen(uint8_t value) { return std::min<uint8_t>(value, 1); }
};

template <float (*from_bits)(uint16_t), uint16_t (*to_bits)(float)>
struct Half : Plain<uint16_t, float> {
  static float widen(uint16_t bits) { return from_bits(bits); }
  static uint16_t narrow(float value) { return to_bits(value); }
};

// Whether whole rows lie side by side in memory, as in a transposition. Going down the columns then
// finishes with each cache line at once, before lines at a power-of-two stride can evict it.
bool is_transposed(const Rows& rows, int64_t stride) {
  constexpr int kEnoughRows = 8;
  constexpr int64_t kFarStride = 64;
  return rows.spans == nullptr && rows.count >= kEnoughRows && std::abs(stride) >= kFarStride &&
         rows.offsets[1] == rows.offsets[0] + 1;
}

// Calls `visit(position in the tile, position in memory)` for each element within the spans.
template <typename Visit>
void for_each_element(const Rows& where, int64_t stride, Visit visit) {
  const Rows rows = where;  // a copy cannot alias what is written
  if (is_transposed(rows, stride)) {
    for (int i = 0; i < rows.columns; ++i) {
      for (int row = 0; row < rows.count; ++row)
        visit(row * rows.columns + i, rows.base + rows.offsets[row] + i * stride);
    }
    return;
  }
  if (rows.columns == 1 && rows.spans == nullptr) {
    for (int row = 0; row < rows.count; ++row) visit(row, rows.base + rows.offsets[row]);
    return;
  }
  for (int row = 0; row < rows.count; ++row) {
    const Span span = rows.spans != nullptr ? rows.spans[row] : Span{0, rows.columns};
    const int64_t start = rows.base + rows.offsets[row];
    if (stride == 1) {  // which the compiler vectorizes
      for (int i = span.begin; i < span.end; ++i) visit(row * rows.columns + i, start + i);
    } else {
      for (int i = span.begin; i < span.end; ++i) visit(row * rows.columns + i, start + i * stride);
    }
  }
}

template <typename Format>
void load_strided(void* tile, const void* memory, const Rows& rows, int64_t stride) {
  auto* out = static_cast<typename Format::Held*>(tile);
  const auto* in = static_cast<const typename Format::Stored*>(memory);
  if (rows.spans != nullptr) std::fill_n(out, rows.count * rows.columns, 0);
  for_each_element(rows, stride, [=](int held, int64_t stored) { out[held] = Format::widen(in[stored]); });
}

template <typename Format>
void store_strided(const void* tile, void* memory, const Rows& rows, int64_t stride) {
  const auto* in = static_cast<const typename Format::Held*>(tile);
  auto* out = static_cast<typename Format::Stored*>(memory);
  for_each_element(rows, stride, [=](int held, int64_t stored) { out[stored] = Format::narrow(in[held]); });
}

struct StridedLoops {
  void (*load)(void* tile, const void* memory, const Rows& rows, int64_t stride);
  void (*store)(const void* tile, void* memory, const Rows& rows, int64_t stride);
};

template <typename Format>
constexpr StridedLoops kStrided = {load_strided<Format>, store_strided<Format>};

StridedLoops strided_loops(DType stored) {
  switch (stored) {
    case DType::f32: return kStrided<Plain<float, float>>;
    case DType::f16: return kStrided<Half<from_f16, to_f16>>;
    case DType::bf16: return kStrided<Half<from_bf16, to_bf16>>;
    case DType::f64: return kStrided<Plain<double, double>>;
    case DType::i8: return kStrided<Plain<int8_t, float>>;
    case DType::i16: return kStrided<Plain<int16_t, int64_t>>;
    case DType::i32: return kStrided<Plain<int32_t, int64_t>>;
    case DType::u8: return kStrided<Plain<uint8_t, float>>;
    case DType::u16: return kStrided<Plain<uint16_t, int64_t>>;
    case DType::u32: return kStrided<Plain<uint32_t, int64_t>>;
    case DType::boolean: return kStrided<Boolean>;
    default: return kStrided<Plain<int64_t, int64_t>>;
  }
}

Rows rows_of(const Access& access, const Tile& tile, const Operation& operation) {
  return {.count = access.whole_rows ? tile.rows : tile.count(operation.level),
          .columns = access.whole_rows ? tile.columns : 1,
          .base = access.line.constant + access.line.stride * tile.first_column,
          .offsets = tile.read<int64_t>(operation.operands[0]),
          .spans = operation.operands.size() > 1 ? tile.read<Span>(operation.operands[1]) : nullptr};
}

// Turns rows of stride one into a single long row, if they are whole and lie back to back.
bool join(Rows& rows) {
  for (int row = 0; row < rows.count; ++row) {
    if (rows.offsets[row] != rows.offsets[0] + int64_t{row} * rows.columns) return false;
    if (rows.spans != nullptr && rows.spans[row].end - rows.spans[row].begin < rows.columns) return false;
  }
  rows = {1, rows.count * rows.columns, rows.base, rows.offsets, nullptr};
  return true;
}

bool is_contiguous(const Access& access) { return access.whole_rows && access.line.stride == 1; }

// Narrows `span` to the columns where start + stride * column >= 0.
void narrow(Span& span, int64_t start, int64_t stride) {
  int64_t begin = span.begin;
  int64_t end = span.end;
  if (start + stride * begin >= 0 && start + stride * (end - 1) >= 0) return;
  const auto steps = [size = std::abs(stride)](int64_t distance) {
    return size <= 1 ? distance : distance / size;
  };
  if (stride > 0) {
    begin = std::max(begin, steps(stride - 1 - start));
  } else {
    end = start < 0 ? 0 : std::min(end, steps(start) + 1);
  }
  span = begin < end ? Span{static_cast<int32_t>(begin), static_cast<int32_t>(end)} : Span{0, 0};
}

template <typename Function>
Action map_indices(Function function) {
  return [function](const Tile& tile, const Operation& operation) {
    const auto* in = tile.read<int64_t>(operation.operands[0]);
    std::transform(in, in + tile.count(operation.level), tile.write<int64_t>(operation.result), function);
  };
}

}  // namespace

Action count_rows() {
  return [](const Tile& tile, const Operation& operation) {
    auto* out = tile.write<int64_t>(operation.result);
    std::iota(out, out + tile.rows, tile.first_row);
  };
}

Action count_columns() {
  return [](const Tile& tile, const Operation& operation) {
    auto* out = tile.write<int64_t>(operation.result);
    for (int row = 0; row < tile.rows; ++row, out += tile.columns)
      std::iota(out, out + tile.columns, tile.first_column);
  };
}

Action count_turns() {
  return [](const Tile& tile, const Operation& operation) {
    std::fill_n(tile.write<int64_t>(operation.result), tile.rows, tile.turn);
  };
}

Action weighted_sum(std::vector<int64_t> coefficients, int64_t constant) {
  return [coefficients = std::move(coefficients), constant](const Tile& tile, const Operation& operation) {
    auto* out = tile.write<int64_t>(operation.result);
    const int count = tile.count(operation.level);
    std::fill_n(out, count, constant);
    for (size_t k = 0; k < coefficients.size(); ++k) {
      const auto* in = tile.read<int64_t>(operation.operands[k]);
      const int64_t coefficient = coefficients[k];
      if (coefficient == 1) {  // which the compiler vectorizes
        for (int i = 0; i < count; ++i) out[i] += in[i];
      } else {
        for (int i = 0; i < count; ++i) out[i] += coefficient * in[i];
      }
    }
  };
}

Action divide(int64_t divisor, int64_t largest, bool remainder) {
  constexpr int kBits = 31;
  if (std::max(divisor, largest) >> kBits != 0) {
    return map_indices([=](int64_t value) { return remainder ? value % divisor : value / divisor; });
  }
  // A product with the reciprocal, rounded up at this precision, has the exact quotient in its top bits.
  const int shift = kBits + static_cast<int>(std::bit_width(static_cast<uint64_t>(divisor - 1)));
  const uint64_t reciprocal = (uint64_t{1} << shift) / divisor + 1;
  const auto quotient = [=](int64_t value) { return static_cast<int64_t>(value * reciprocal >> shift); };
  if (!remainder) return map_indices(quotient);
  return map_indices([=](int64_t value) { return value - quotient(value) * divisor; });
}

Action clamp(DType type, int64_t extent) {
  return map_indices([extent, is_signed = is_signed_integer(type)](int64_t value) {
    if (value < 0) return is_signed ? std::max<int64_t>(value + extent, 0) : extent - 1;
    return std::min(value, extent - 1);
  });
}

Action find_spans(std::vector<Line> conditions, bool whole_rows) {
  return [conditions = std::move(conditions), whole_rows](const Tile& tile, const Operation& operation) {
    auto* spans = tile.write<Span>(operation.result);
    const int count = tile.count(operation.level);
    std::fill_n(spans, count, Span{0, whole_rows ? tile.columns : 1});
    for (size_t k = 0; k < conditions.size(); ++k) {
      const auto* starts = tile.read<int64_t>(operation.operands[k]);
      const auto [constant, stride] = conditions[k];
      const int64_t base = constant + stride * tile.first_column;
      for (int row = 0; row < count; ++row) narrow(spans[row], starts[row] + base, stride);
    }
  };
}

Action mark_spans(bool whole_rows) {
  return [whole_rows](const Tile& tile, const Operation& operation) {
    const auto* spans = tile.read<Span>(operation.operands[0]);
    auto* out = tile.write<float>(operation.result);
    if (!whole_rows) {
      std::transform(spans, spans + tile.count(operation.level), out,
                     [](Span span) { return static_cast<float>(span.end); });
      return;
    }
    std::fill_n(out, tile.count(Level::element), 0.0f);
    for (int row = 0; row < tile.rows; ++row, out += tile.columns) {
      std::fill(out + spans[row].begin, out + spans[row].end, 1.0f);
    }
  };
}

Action load(const Access& access) {
  if (const SimdLoops::Load loop = is_contiguous(access) ? simd_loops().load(access.stored, 1) : nullptr) {
    return [access, loop](const Tile& tile, const Operation& operation) {
      Rows rows = rows_of(access, tile, operation);
      const std::byte* memory = tile.buffers[access.buffer];
      // Whole vectors of floats can stay where they are.
      if (join(rows) && access.stored == DType::f32 && rows.columns % kMaxLanes == 0) {
        tile.values[operation.result] =
            reinterpret_cast<const float*>(memory) + (rows.base + rows.offsets[0]);
      } else {
        loop(tile.write<float>(operation.result), memory, rows);
      }
    };
  }
  return [access, has_vectors = simd_loops().load(access.stored, 1) != nullptr,
          along_rows = simd_loops().load(access.stored, access.line.stride),
          loop = strided_loops(access.stored).load](const Tile& tile, const Operation& operation) {
    const Rows rows = rows_of(access, tile, operation);
    const std::byte* memory = tile.buffers[access.buffer];
    if (along_rows != nullptr && rows.columns >= kMaxLanes) {
      along_rows(tile.write<float>(operation.result), memory, rows);
    } else if (has_vectors && has_contiguous_columns(rows)) {
      load_columns(access.stored, tile.write<float>(operation.result), memory, rows, access.line.stride);
    } else {
      loop(tile.write<std::byte>(operation.result), memory, rows, access.line.stride);
    }
  };
}

Action gather(int buffer, int64_t constant) {
  return [=, loop = simd_loops().gather_floats](const Tile& tile, const Operation& operation) {
    const auto* starts = tile.read<int64_t>(operation.operands[0]);
    const auto* places = tile.read<int64_t>(operation.operands[1]);
    auto* out = tile.write<float>(operation.result);
    for (int row = 0; row < tile.rows; ++row, places += tile.columns, out += tile.columns)
      loop(out, reinterpret_cast<const float*>(tile.buffers[buffer]), starts[row] + constant, places,
           tile.columns);
  };
}

Action store(const Access& access) {
  if (const SimdLoops::Store loop = is_contiguous(access) ? simd_loops().store(access.stored) : nullptr) {
    return [access, loop](const Tile& tile, const Operation& operation) {
      Rows rows = rows_of(access, tile, operation);
      join(rows);
      loop(tile.read<float>(operation.result), tile.buffers[access.buffer], rows);
    };
  }
  return [access, has_vectors = simd_loops().store(access.stored) != nullptr,
          loop = strided_loops(access.stored).store](const Tile& tile, const Operation& operation) {
    const Rows rows = rows_of(access, tile, operation);
    std::byte* memory = tile.buffers[access.buffer];
    if (access.stored == DType::f32 &&
        store_interleaved(tile.read<float>(operation.result), memory, rows, access.line.stride))
      return;
    if (has_vectors && has_contiguous_columns(rows)) {
      store_columns(access.stored, tile.read<float>(operation.result), memory, rows, access.line.stride);
    } else {
      loop(tile.values[operation.result], memory, rows, access.line.stride);
    }
  };
}

}  // namespace outpace::cpu
