// The sum or maximum of a window's taps, for a row of outputs. Highway includes this file once per
// instruction set, so its guard toggles.
#if defined(OUTPACE_CPU_SIMD_TAPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_TAPS_INL_H
#undef OUTPACE_CPU_SIMD_TAPS_INL_H
#else
#define OUTPACE_CPU_SIMD_TAPS_INL_H
#endif

#include <algorithm>

#include "cpu/simd/strides-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

// A span that is shorter than a vector, from its first column on.
template <typename Stored, int kStride>
HWY_NOINLINE Vector read_short_span(const Stored* from, int count, float outside) {
  return hn::IfThenElse(hn::FirstN(Floats(), count), read_some_of_every<kStride>(from, count), all(outside));
}

// A vector that the tap's span covers only in part. It is read from within the span, and moved into place.
template <typename Stored, int kStride>
HWY_INLINE Vector read_clipped(const TapRow& tap, int column) {
  const auto [begin, end] = tap.span;
  const int start = std::max(begin, std::min(column, end - lanes()));
  const Stored* const from = static_cast<const Stored*>(tap.memory) + (tap.offset + int64_t{start} * kStride);
  const Vector within = HWY_LIKELY(end - begin >= lanes())
                            ? read_every<kStride>(from)
                            : read_short_span<Stored, kStride>(from, end - begin, tap.outside);
  return picked(within, hn::Add(lane_numbers(), hn::Set(Integers(), column - start)), all(tap.outside));
}

template <typename Stored, int kStride, bool kAreWhole, int kVectors>
HWY_INLINE void read_tap(const TapRow& tap, int column, Vector (&values)[kVectors]) {
  const auto covers = [&](int first, int vectors) HWY_ATTR {
    return first >= tap.span.begin && first + vectors * lanes() <= tap.span.end;
  };
  const auto whole = [&](int first) HWY_ATTR {
    return read_every<kStride>(static_cast<const Stored*>(tap.memory) +
                               (tap.offset + int64_t{first} * kStride));
  };
  if (kAreWhole || HWY_LIKELY(covers(column, kVectors))) {
    OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) values[v] = whole(column + v * lanes());
  } else if (tap.span.end == 0) {
    OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) values[v] = all(tap.outside);
  } else {
    OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) {
      const int first = column + v * lanes();
      values[v] = covers(first, 1) ? whole(first) : read_clipped<Stored, kStride>(tap, first);
    }
  }
}

template <typename Stored, int kStride, Combining kHow, bool kAreWhole, int kVectors>
HWY_INLINE void combine_vectors(float* out, std::span<const TapRow> taps, int column) {
  const auto read_terms = [&](const TapRow& tap, Vector(&terms)[kVectors]) HWY_ATTR
      __attribute__((always_inline)) {
    read_tap<Stored, kStride, kAreWhole>(tap, column, terms);
    if constexpr (kHow == Combining::weighted_sum) {
      OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) terms[v] = hn::Mul(terms[v], all(tap.weight));
    }
  };
  Vector totals[kVectors], terms[kVectors];
  read_terms(taps[0], totals);
  for (const TapRow& tap : taps.subspan(1)) {
    read_terms(tap, terms);
    OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v)
      totals[v] = kHow == Combining::maximum ? larger(totals[v], terms[v]) : hn::Add(totals[v], terms[v]);
  }
  OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) write(totals[v], out + column + v * lanes());
}

template <typename Stored, int kStride, Combining kHow, bool kAreWhole>
void combine(float* out, std::span<const TapRow> taps, int columns) {
  constexpr int kAtOnce = 4;
  int column = 0;
  for (; column + kAtOnce * lanes() <= columns; column += kAtOnce * lanes())
    combine_vectors<Stored, kStride, kHow, kAreWhole, kAtOnce>(out, taps, column);
  for (; column < columns; column += lanes())
    combine_vectors<Stored, kStride, kHow, kAreWhole, 1>(out, taps, std::min(column, columns - lanes()));
}

template <int kStride, bool kAreWhole>
SimdLoops::Combine combine_for(Combining how, DType stored) {
  const auto of_floats = [how]<typename Stored>(Stored) -> SimdLoops::Combine {
    if (how == Combining::maximum) return combine<Stored, kStride, Combining::maximum, kAreWhole>;
    return how == Combining::sum ? combine<Stored, kStride, Combining::sum, kAreWhole>
                                 : combine<Stored, kStride, Combining::weighted_sum, kAreWhole>;
  };
  if (stored == DType::u8) return combine<uint8_t, kStride, Combining::maximum, kAreWhole>;
  if (stored == DType::i8) return combine<int8_t, kStride, Combining::maximum, kAreWhole>;
  return stored == DType::f32 ? of_floats(float{}) : of_floats(uint16_t{});
}

inline SimdLoops::Combine find_combine(Combining how, DType stored, int64_t stride, bool are_whole) {
  if (stride == 1) return are_whole ? combine_for<1, true>(how, stored) : combine_for<1, false>(how, stored);
  return are_whole ? combine_for<2, true>(how, stored) : combine_for<2, false>(how, stored);
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
