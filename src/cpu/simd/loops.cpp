#ifndef __clang__
// The long chains of dependent instructions in math functions overlap only if they are interleaved, and the
// rows that these loops copy are too short for memmove.
#pragma GCC optimize("schedule-insns", "sched-pressure", "no-tree-loop-distribute-patterns")
#endif

#include "cpu/simd/loops.h"

#include <algorithm>
#include <limits>

#include "cpu/simd/targets.h"
#include "reference/scalar_functions.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/loops.cpp"
#include <hwy/foreach_target.h>
// Headers that depend on the instruction set come after foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include "cpu/simd/gather-inl.h"
#include "cpu/simd/integers-inl.h"
#include "cpu/simd/memory-inl.h"
#include "cpu/simd/softmax-inl.h"
#include "cpu/simd/strides-inl.h"
#include "cpu/simd/taps-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {
namespace {

// Where Highway emulates float16, it neither rounds nor keeps infinities.
constexpr bool kConvertsFloat16 = HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128;

template <Op op>
HWY_INLINE Vector unary(Vector x) {
  if constexpr (op == Op::neg) return hn::Neg(x);
  if constexpr (op == Op::abs) return hn::Abs(x);
  if constexpr (op == Op::sign) return hn::IfThenElse(hn::Gt(hn::Abs(x), all(0)), hn::CopySign(all(1), x), x);
  if constexpr (op == Op::log) return hn::Log(Floats(), x);
  if constexpr (op == Op::log1p) return hn::Log1p(Floats(), x);
  if constexpr (op == Op::sin) return hn::Sin(Floats(), x);
  if constexpr (op == Op::cos) return hn::Cos(Floats(), x);
  if constexpr (op == Op::asin) return hn::Asin(Floats(), x);
  if constexpr (op == Op::acos) return hn::Acos(Floats(), x);
  if constexpr (op == Op::atan) return hn::Atan(Floats(), x);
  if constexpr (op == Op::floor) return hn::Floor(x);
  if constexpr (op == Op::ceil) return hn::Ceil(x);
  if constexpr (op == Op::round) return hn::Round(x);
  if constexpr (op == Op::softplus) return softplus(x);
  if constexpr (op == Op::sqrt) return hn::Sqrt(x);
  if constexpr (op == Op::exp) return exponential(x);
  if constexpr (op == Op::tanh) return hyperbolic_tangent(x);
  if constexpr (op == Op::erf) return error_function(x);
  if constexpr (op == Op::sigmoid) return sigmoid(x);
  if constexpr (op == Op::gelu) return gelu(x);
  if constexpr (op == Op::gelu_tanh) return gelu_tanh(x);
  if constexpr (op == Op::is_nan) return one_where(hn::IsNaN(x));
  if constexpr (op == Op::bit_not) return hn::Sub(all(1), x);
}

template <Op op>
HWY_INLINE Vector binary(Vector a, Vector b) {
  if constexpr (op == Op::add) return hn::Add(a, b);
  if constexpr (op == Op::sub) return hn::Sub(a, b);
  if constexpr (op == Op::mul) return hn::Mul(a, b);
  if constexpr (op == Op::div) return hn::Div(a, b);
  if constexpr (op == Op::min) return smaller(a, b);
  if constexpr (op == Op::max) return larger(a, b);
  if constexpr (op == Op::bit_and) return hn::And(a, b);
  if constexpr (op == Op::bit_or) return hn::Or(a, b);
  if constexpr (op == Op::bit_xor) return hn::Xor(a, b);
  if constexpr (op == Op::equal) return one_where(hn::Eq(a, b));
  if constexpr (op == Op::less) return one_where(hn::Lt(a, b));
  if constexpr (op == Op::less_equal) return one_where(hn::Le(a, b));
}

// Whether a function takes so many dependent instructions that several vectors should go through it at once.
constexpr bool is_long(Op op) { return op >= Op::tanh && op <= Op::gelu_tanh; }

template <Op op>
void map_unary(float* out, const float* const* operands, int count) {
  const float* x = operands[0];
  int i = 0;
  if constexpr (is_long(op)) {
    for (; i + 2 * lanes() < count; i += 3 * lanes()) {
      const Vector first = unary<op>(read(x + i));
      const Vector second = unary<op>(read(x + i + lanes()));
      const Vector third = unary<op>(read(x + i + 2 * lanes()));
      write(first, out + i);
      write(second, out + i + lanes());
      write(third, out + i + 2 * lanes());
    }
  }
  for (; i < count; i += lanes()) write(unary<op>(read(x + i)), out + i);
}

// An exponential or a sigmoid, by a quicker formula for moderate elements. No element depends on its
// neighbours.
template <Op op>
void map_mostly_moderate(float* out, const float* const* operands, int count) {
  const auto quickly = [](Vector x)
                           HWY_ATTR { return op == Op::exp ? moderate_exponential(x) : moderate_sigmoid(x); };
  const auto is_moderate = [](Vector x) HWY_ATTR { return hn::Le(hn::Abs(x), all(kModerate)); };
  constexpr int kAtOnce = 4;
  const float* in = operands[0];
  int i = 0;
  const auto carefully_until = [&](int end) HWY_ATTR {
    for (; i < end; i += lanes()) {
      const Vector x = read(in + i);
      const Mask holds = is_moderate(x);
      const Vector result = quickly(hn::IfThenElseZero(holds, x));
      write(hn::AllTrue(Floats(), holds) ? result : hn::IfThenElse(holds, result, unary<op>(x)), out + i);
    }
  };
  while (i + kAtOnce * lanes() <= count) {
    Vector x[kAtOnce];
    Mask holds = hn::FirstN(Floats(), lanes());
    OUTPACE_UNROLLED_FOR (int v = 0; v < kAtOnce; ++v) {
      x[v] = read(in + i + v * lanes());
      holds = hn::And(holds, is_moderate(x[v]));
    }
    if (HWY_UNLIKELY(!hn::AllTrue(Floats(), holds))) {
      carefully_until(i + kAtOnce * lanes());
      continue;
    }
    OUTPACE_UNROLLED_FOR (int v = 0; v < kAtOnce; ++v) write(quickly(x[v]), out + i + v * lanes());
    i += kAtOnce * lanes();
  }
  carefully_until(count);
}

// Where one of Highway's functions holds.
template <Op op>
HWY_INLINE Mask is_in_range(Vector x) {
  using Limits = std::numeric_limits<float>;
  constexpr float kWidestAngle = 39000;
  if constexpr (op == Op::sin || op == Op::cos) return hn::Le(hn::Abs(x), all(kWidestAngle));
  if constexpr (op == Op::asin || op == Op::acos) return hn::Le(hn::Abs(x), all(1));
  constexpr float kLeast = op == Op::log ? Limits::min() : (op == Op::log1p ? 0 : Limits::lowest());
  return hn::And(hn::Ge(x, all(kLeast)), hn::Le(x, all(Limits::max())));
}

// Only the elements out of range are computed singly, so none depends on its neighbours.
template <Op op>
void map_ranged(float* out, const float* const* operands, int count) {
  for (int i = 0; i < count; i += lanes()) {
    const Vector x = read(operands[0] + i);
    const Mask holds = is_in_range<op>(x);
    Vector result = unary<op>(hn::IfThenElse(holds, x, all(1)));
    if (!hn::AllTrue(Floats(), holds)) {
      float singles[kMaxLanes];
      write(x, singles);
      for (int k = 0; k < lanes(); ++k) singles[k] = reference::real_function(op, singles[k], 0.0F);
      result = hn::IfThenElse(holds, result, read(singles));
    }
    write(result, out + i);
  }
}

template <Op op>
void map_binary(float* out, const float* const* operands, int count) {
  const float* a = operands[0];
  const float* b = operands[1];
  OUTPACE_BRIEF_FOR (int i = 0; i < count; i += lanes()) write(binary<op>(read(a + i), read(b + i)), out + i);
}

void map_select(float* out, const float* const* operands, int count) {
  const float* condition = operands[0];
  const float* if_true = operands[1];
  const float* if_false = operands[2];
  OUTPACE_BRIEF_FOR (int i = 0; i < count; i += lanes()) {
    write(hn::IfThenElse(hn::Gt(read(condition + i), all(0)), read(if_true + i), read(if_false + i)),
          out + i);
  }
}

SimdLoops::Map find_map(Op op) {
  switch (op) {
    case Op::neg: return map_unary<Op::neg>;
    case Op::abs: return map_unary<Op::abs>;
    case Op::sign: return map_unary<Op::sign>;
    case Op::log: return map_ranged<Op::log>;
    case Op::log1p: return map_ranged<Op::log1p>;
    case Op::sin: return map_ranged<Op::sin>;
    case Op::cos: return map_ranged<Op::cos>;
    case Op::asin: return map_ranged<Op::asin>;
    case Op::acos: return map_ranged<Op::acos>;
    case Op::atan: return map_ranged<Op::atan>;
    case Op::floor: return map_unary<Op::floor>;
    case Op::ceil: return map_unary<Op::ceil>;
    case Op::round: return map_unary<Op::round>;
    case Op::softplus: return map_unary<Op::softplus>;
    case Op::sqrt: return map_unary<Op::sqrt>;
    case Op::exp: return map_mostly_moderate<Op::exp>;
    case Op::tanh: return map_unary<Op::tanh>;
    case Op::erf: return map_unary<Op::erf>;
    case Op::sigmoid: return map_mostly_moderate<Op::sigmoid>;
    case Op::gelu: return map_unary<Op::gelu>;
    case Op::gelu_tanh: return map_unary<Op::gelu_tanh>;
    case Op::is_nan: return map_unary<Op::is_nan>;
    case Op::bit_not: return map_unary<Op::bit_not>;
    case Op::add: return map_binary<Op::add>;
    case Op::sub: return map_binary<Op::sub>;
    case Op::mul: return map_binary<Op::mul>;
    case Op::div: return map_binary<Op::div>;
    case Op::min: return map_binary<Op::min>;
    case Op::max: return map_binary<Op::max>;
    case Op::bit_and: return map_binary<Op::bit_and>;
    case Op::bit_or: return map_binary<Op::bit_or>;
    case Op::bit_xor: return map_binary<Op::bit_xor>;
    case Op::equal: return map_binary<Op::equal>;
    case Op::less: return map_binary<Op::less>;
    case Op::less_equal: return map_binary<Op::less_equal>;
    case Op::select: return map_select;
    default: return nullptr;
  }
}

template <Op op>
void map_int32(float* out, const float* const* operands, int count) {
  const float *first = operands[0], *second = operands[1];
  for (int i = 0; i < count; i += lanes()) {
    const auto a = hn::BitCast(Integers(), read(first + i)), b = hn::BitCast(Integers(), read(second + i));
    write(hn::BitCast(Floats(),
                      op == Op::add ? hn::Add(a, b) : (op == Op::sub ? hn::Sub(a, b) : hn::Mul(a, b))),
          out + i);
  }
}

SimdLoops::Map find_int32_map(Op op) {
  if (op == Op::mul) return map_int32<Op::mul>;
  return op == Op::add ? map_int32<Op::add> : (op == Op::sub ? map_int32<Op::sub> : nullptr);
}

// NaN becomes zero.
template <DType bytes>
HWY_INLINE Vector saturated(Vector x) {
  constexpr float kLeast = bytes == DType::i8 ? INT8_MIN : 0;
  return hn::Min(hn::Max(hn::IfThenZeroElse(hn::IsNaN(x), x), all(kLeast)), all(kLeast + UINT8_MAX));
}

template <DType from, DType to>
void map_cast(float* out, const float* const* operands, int count) {
  const float* in = operands[0];
  for (int i = 0; i < count; i += lanes()) {
    Vector x = read(in + i);
    if constexpr (from == DType::i32) x = hn::ConvertTo(Floats(), hn::BitCast(Integers(), x));
    if constexpr (to == DType::i32) x = hn::BitCast(Floats(), small_integers(x));
    if constexpr (is_byte(to)) x = hn::Add(hn::Trunc(saturated<to>(x)), all(0));  // which makes -0 positive
    write(x, out + i);
  }
}

template <typename Half>
void map_rounding(float* out, const float* const* operands, int count) {
  for (int i = 0; i < count; i += lanes()) {
    Half halves[kMaxLanes];
    write(read(operands[0] + i), halves);
    write(read(halves), out + i);
  }
}

SimdLoops::Map find_cast(DType from, DType to) {
  if (from == DType::f32 && to == DType::bf16) return map_rounding<uint16_t>;
  if (from == DType::f32 && to == DType::f16 && kConvertsFloat16) return map_rounding<hwy::float16_t>;
  if (is_byte(from))
    return to == DType::f32 ? map_cast<DType::u8, DType::f32>
                            : (to == DType::i32 ? map_cast<DType::u8, DType::i32> : nullptr);
  if (from == DType::i32) return to == DType::f32 ? map_cast<DType::i32, DType::f32> : nullptr;
  if (from != DType::f32 || !is_byte(to)) return nullptr;
  return to == DType::u8 ? map_cast<DType::f32, DType::u8> : map_cast<DType::f32, DType::i8>;
}

template <DType bytes>
void map_quantize(float* out, const float* const* operands, int count) {
  const float* steps = operands[0];
  const Vector zero_point = all(operands[1][0]);
  for (int i = 0; i < count; i += lanes())
    write(saturated<bytes>(hn::Add(hn::Round(read(steps + i)), zero_point)), out + i);
}

SimdLoops::Map find_quantize(DType bytes) {
  return bytes == DType::u8 ? map_quantize<DType::u8> : map_quantize<DType::i8>;
}

template <typename Byte>
void widen_each(int16_t* to, const Byte* from, int64_t count) {
  const hn::CappedTag<int16_t, 2 * kMaxLanes> shorts;
  const auto step = static_cast<int64_t>(hn::Lanes(shorts));
  int64_t i = 0;
  for (; i + step <= count; i += step)
    hn::StoreU(hn::PromoteTo(shorts, hn::LoadU(hn::Rebind<Byte, decltype(shorts)>(), from + i)), shorts,
               to + i);
  std::copy(from + i, from + count, to + i);
}

void widen(int16_t* to, const void* bytes, DType type, int64_t count) {
  type == DType::u8 ? widen_each(to, static_cast<const uint8_t*>(bytes), count)
                    : widen_each(to, static_cast<const int8_t*>(bytes), count);
}

template <Op op>
HWY_INLINE float fold_lanes(Vector partial) {
  if constexpr (op == Op::add) return hn::GetLane(hn::SumOfLanes(Floats(), partial));
  if (!hn::AllFalse(Floats(), hn::IsNaN(partial))) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(op == Op::max ? hn::MaxOfLanes(Floats(), partial) : hn::MinOfLanes(Floats(), partial));
}

template <Op op>
float fold(const float* values, int count) {
  constexpr float kExtreme = op == Op::max ? -kInfinity : kInfinity;
  constexpr float kIdentity = op == Op::add ? 0 : kExtreme;
  // Two chains hide the latency of one.
  Vector even = all(kIdentity);
  Vector odd = even;
  int i = 0;
  for (; i + 2 * lanes() <= count; i += 2 * lanes()) {
    even = binary<op>(even, read(values + i));
    odd = binary<op>(odd, read(values + i + lanes()));
  }
  if (i + lanes() <= count) {
    even = binary<op>(even, read(values + i));
    i += lanes();
  }
  if (i < count) odd = binary<op>(odd, read_some_or(values + i, count - i, kIdentity));
  return fold_lanes<op>(binary<op>(even, odd));
}

SimdLoops::Fold find_fold(Op op) {
  switch (op) {
    case Op::add: return fold<Op::add>;
    case Op::min: return fold<Op::min>;
    case Op::max: return fold<Op::max>;
    default: return nullptr;
  }
}

// Writes whole vectors, so it may run past `count`.
HWY_INLINE void fill(float* to, Vector value, int count) {
  OUTPACE_BRIEF_FOR (int i = 0; i < count; i += lanes()) write(value, to + i);
}

// Whether a last, partial vector can be moved back to overlap the one before, which is quicker than a mask.
HWY_INLINE bool overlaps(Span span) { return span.end - span.begin >= lanes(); }

template <typename Stored, int kStride>
void load(float* tile, const void* memory, const Rows& where) {
  const Rows rows = where;  // a copy cannot alias the tile
  for (int row = 0; row < rows.count; ++row, tile += rows.columns) {
    const Span span = rows.spans != nullptr ? rows.spans[row] : Span{0, rows.columns};
    const int64_t start = rows.base + rows.offsets[row];
    const auto at = [&](int64_t column) {
      return static_cast<const Stored*>(memory) + (start + column * kStride);
    };
    fill(tile, all(0), span.begin);
    int i = span.begin;
    OUTPACE_BRIEF_FOR (const int last = span.end - lanes(); i <= last; i += lanes())
      write(read_every<kStride>(at(i)), tile + i);
    if (i < span.end && overlaps(span)) {
      write(read_every<kStride>(at(span.end - lanes())), tile + span.end - lanes());
    } else if (i < span.end) {
      write(read_some_of_every<kStride>(at(i), span.end - i), tile + i);
    }
    fill(tile + span.end, all(0), rows.columns - span.end);
  }
}

template <typename Stored>
void store(const float* tile, void* memory, const Rows& where) {
  const Rows rows = where;
  for (int row = 0; row < rows.count; ++row, tile += rows.columns) {
    const Span span = rows.spans != nullptr ? rows.spans[row] : Span{0, rows.columns};
    Stored* to = static_cast<Stored*>(memory);
    const int64_t start = rows.base + rows.offsets[row];
    int i = span.begin;
    OUTPACE_BRIEF_FOR (const int last = span.end - lanes(); i <= last; i += lanes())
      write(read(tile + i), to + (start + i));
    if (i < span.end && overlaps(span)) {
      write(read(tile + span.end - lanes()), to + (start + span.end - lanes()));
    } else if (i < span.end) {
      write_some(read_some(tile + i, span.end - i), to + (start + i), span.end - i);
    }
  }
}

template <int kStride = kWidestVectorStride>
SimdLoops::Load find_load(DType stored, int64_t stride) {
  if constexpr (kStride > 1) {
    if (stride < kStride) return find_load<kStride - 1>(stored, stride);
  }
  if (stride != kStride) return nullptr;
  switch (stored) {
    case DType::f32: return load<float, kStride>;
    case DType::f16: return kConvertsFloat16 ? load<hwy::float16_t, kStride> : nullptr;
    case DType::bf16: return load<uint16_t, kStride>;
    case DType::u8: return load<uint8_t, kStride>;
    case DType::i8: return load<int8_t, kStride>;
    case DType::boolean: return load<BooleanByte, kStride>;
    default: return nullptr;
  }
}

SimdLoops::Store find_store(DType stored) {
  if (stored == DType::f32) return store<float>;
  if (stored == DType::f16 && kConvertsFloat16) return store<hwy::float16_t>;
  if (stored == DType::u8 || stored == DType::boolean) return store<uint8_t>;
  if (stored == DType::i8) return store<int8_t>;
  return stored == DType::bf16 ? store<uint16_t> : nullptr;
}

void repeat(float* tile, const float* values, int rows, int columns) {
  for (int row = 0; row < rows; ++row, tile += columns) fill(tile, all(values[row]), columns);
}

void add_widened(double* sums, const float* values, int count) {
#if HWY_HAVE_FLOAT64
  const hn::CappedTag<double, kMaxLanes / 2> doubles;
  const hn::Rebind<float, decltype(doubles)> floats;
  for (int i = 0; i < count; i += static_cast<int>(hn::Lanes(doubles))) {
    const auto widened = hn::PromoteTo(doubles, hn::LoadU(floats, values + i));
    hn::StoreU(hn::Add(hn::LoadU(doubles, sums + i), widened), doubles, sums + i);
  }
#else
  for (int i = 0; i < count; ++i) sums[i] += values[i];
#endif
}

// All left rows pass over so many right ones while those are in the first-level cache.
constexpr int64_t kRowsInCache = 32;

void dot_rows(const float* const* left, int rows, const StridedRows& right, float* result, int64_t stride) {
  for (int64_t other = 0; other < right.count; ++other) {
    const float* const factors = right.first + other * right.stride;
    for (int row = 0; row < rows; ++row) {
      Vector sum = all(0);
      for (int i = 0; i < right.columns; i += lanes())
        sum = hn::MulAdd(read(left[row] + i), read(factors + i), sum);
      result[row * stride + other] = hn::GetLane(hn::SumOfLanes(Floats(), sum));
    }
  }
}

void mix_rows(const float* const* left, int rows, const StridedRows& right, float* result, int64_t stride) {
  for (int64_t begin = 0; begin < right.count; begin += kRowsInCache) {
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < right.columns; i += lanes()) {
        float* const total = result + row * stride + i;
        Vector sum = all(0);
        for (int64_t other = begin; other < std::min(begin + kRowsInCache, right.count); ++other)
          sum = hn::MulAdd(all(left[row][other]), read(right.first + other * right.stride + i), sum);
        write(begin == 0 ? sum : hn::Add(sum, read(total)), total);
      }
    }
  }
}

}  // namespace

const SimdLoops* loops() {
  static const SimdLoops table = {hwy::TargetName(HWY_TARGET),
                                  find_map,
                                  find_int32_map,
                                  find_cast,
                                  find_quantize,
                                  find_fold,
                                  find_long_map,
                                  find_long_fold,
                                  find_load<>,
                                  find_store,
                                  find_interleave,
                                  find_combine,
                                  gather_floats,
                                  repeat,
                                  widen,
                                  add_widened,
                                  softmax,
                                  dot_rows,
                                  mix_rows};
  return &table;
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace outpace::cpu {

HWY_EXPORT(loops);

const SimdLoops& simd_loops() { return *HWY_DYNAMIC_DISPATCH(loops)(); }

}  // namespace outpace::cpu
#endif
