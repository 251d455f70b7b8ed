// The loops over integers that are held in 64 bits, as indices are. Highway includes this file once per
// instruction set, so its guard toggles.
#if defined(OUTPACE_CPU_SIMD_INTEGERS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_INTEGERS_INL_H
#undef OUTPACE_CPU_SIMD_INTEGERS_INL_H
#else
#define OUTPACE_CPU_SIMD_INTEGERS_INL_H
#endif

#include <algorithm>

#include "cpu/simd/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

using Longs = hn::CappedTag<int64_t, kMaxLanes>;
using LongVector = hn::Vec<Longs>;
// Booleans are floats, and pass through doubles on their way to and from a mask of 64-bit lanes.
using Doubles = hn::Rebind<double, Longs>;
using Booleans = hn::Rebind<float, Longs>;

HWY_INLINE int long_lanes() { return static_cast<int>(hn::Lanes(Longs())); }
HWY_INLINE LongVector read_longs(const void* array, int index) {
  return hn::LoadU(Longs(), static_cast<const int64_t*>(array) + index);
}

template <Op op>
HWY_INLINE LongVector of_longs(LongVector a, LongVector b) {
  const hn::RebindToUnsigned<Longs> bits;  // whose overflow is defined
  if constexpr (op == Op::add)
    return hn::BitCast(Longs(), hn::Add(hn::BitCast(bits, a), hn::BitCast(bits, b)));
  if constexpr (op == Op::sub)
    return hn::BitCast(Longs(), hn::Sub(hn::BitCast(bits, a), hn::BitCast(bits, b)));
  if constexpr (op == Op::min) return hn::Min(a, b);
  if constexpr (op == Op::max) return hn::Max(a, b);
}

template <Op op, bool kWrapsAt32Bits = false>
void map_longs(void* out, const void* const* operands, int count) {
  const void *a = operands[0], *b = operands[1];
  for (int i = 0; i < count; i += long_lanes()) {
    LongVector result = of_longs<op>(read_longs(a, i), read_longs(b, i));
    if constexpr (kWrapsAt32Bits) result = hn::ShiftRight<32>(hn::ShiftLeft<32>(result));
    hn::StoreU(result, Longs(), static_cast<int64_t*>(out) + i);
  }
}

// Unsigned numbers with their top bits flipped have the same order as signed ones.
template <bool kIsUnsigned>
constexpr int64_t kOrderingFlip = kIsUnsigned ? INT64_MIN : 0;

template <bool kIsUnsigned>
HWY_INLINE LongVector read_for_ordering(const void* array, int index) {
  return hn::Xor(read_longs(array, index), hn::Set(Longs(), kOrderingFlip<kIsUnsigned>));
}

template <Op op, bool kIsUnsigned = false>
void compare_longs(void* out, const void* const* operands, int count) {
  const void *left = operands[0], *right = operands[1];
  for (int i = 0; i < count; i += long_lanes()) {
    const LongVector a = read_for_ordering<kIsUnsigned>(left, i),
                     b = read_for_ordering<kIsUnsigned>(right, i);
    const auto holds =
        op == Op::equal ? hn::Eq(a, b) : (op == Op::less ? hn::Lt(a, b) : hn::Not(hn::Lt(b, a)));
    const auto ones = hn::IfThenElseZero(hn::RebindMask(Doubles(), holds), hn::Set(Doubles(), 1));
    hn::StoreU(hn::DemoteTo(Booleans(), ones), Booleans(), static_cast<float*>(out) + i);
  }
}

inline void select_longs(void* out, const void* const* operands, int count) {
  const auto* conditions = static_cast<const float*>(operands[0]);
  const void *if_true = operands[1], *if_false = operands[2];
  for (int i = 0; i < count; i += long_lanes()) {
    const auto holds =
        hn::Gt(hn::PromoteTo(Doubles(), hn::LoadU(Booleans(), conditions + i)), hn::Zero(Doubles()));
    hn::StoreU(
        hn::IfThenElse(hn::RebindMask(Longs(), holds), read_longs(if_true, i), read_longs(if_false, i)),
        Longs(), static_cast<int64_t*>(out) + i);
  }
}

inline SimdLoops::LongMap find_long_map(Op op, DType type) {
  const bool is_unsigned = type == DType::u64;
  if (type != DType::i64 && type != DType::i32 && !is_unsigned) return nullptr;
  switch (op) {
    case Op::add: return type == DType::i32 ? map_longs<Op::add, true> : map_longs<Op::add>;
    case Op::sub: return type == DType::i32 ? map_longs<Op::sub, true> : map_longs<Op::sub>;
    case Op::min: return is_unsigned ? nullptr : map_longs<Op::min>;
    case Op::max: return is_unsigned ? nullptr : map_longs<Op::max>;
    case Op::equal: return compare_longs<Op::equal>;
    case Op::less: return is_unsigned ? compare_longs<Op::less, true> : compare_longs<Op::less>;
    case Op::less_equal:
      return is_unsigned ? compare_longs<Op::less_equal, true> : compare_longs<Op::less_equal>;
    case Op::select: return select_longs;
    default: return nullptr;
  }
}

template <Op op, bool kIsUnsigned = false>
int64_t fold_longs(int64_t start, const int64_t* values, int count) {
  constexpr int64_t kFlip = kOrderingFlip<kIsUnsigned>;
  LongVector partial = hn::Set(Longs(), start ^ kFlip);
  int i = 0;
  for (; i + long_lanes() <= count; i += long_lanes())
    partial = of_longs<op>(partial, read_for_ordering<kIsUnsigned>(values, i));
  int64_t rest[2 * kMaxLanes];
  hn::StoreU(partial, Longs(), rest);
  int64_t* end = rest + long_lanes();
  for (; i < count; ++i) *end++ = values[i] ^ kFlip;
  return (op == Op::min ? *std::min_element(rest, end) : *std::max_element(rest, end)) ^ kFlip;
}

inline SimdLoops::LongFold find_long_fold(Op op, DType type) {
  if (op != Op::min && op != Op::max) return nullptr;
  if (type == DType::u64) return op == Op::min ? fold_longs<Op::min, true> : fold_longs<Op::max, true>;
  if (type != DType::i64 && type != DType::i32) return nullptr;
  return op == Op::min ? fold_longs<Op::min> : fold_longs<Op::max>;
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
