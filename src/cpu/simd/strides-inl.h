// Vectors to and from elements that lie a few apart. Highway includes this file once per instruction set, so
// its guard toggles.
#if defined(OUTPACE_CPU_SIMD_STRIDES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_STRIDES_INL_H
#undef OUTPACE_CPU_SIMD_STRIDES_INL_H
#else
#define OUTPACE_CPU_SIMD_STRIDES_INL_H
#endif

#include <algorithm>

#include "cpu/simd/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

constexpr int32_t kLaneNumbers[kMaxLanes] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

HWY_INLINE hn::Vec<Integers> lane_numbers() { return hn::LoadU(Integers(), kLaneNumbers); }

// Lane i is that of `from` which places[i] names, or that of `otherwise` if there is no such lane.
HWY_INLINE Vector picked(Vector from, hn::Vec<Integers> places, Vector otherwise) {
  const auto wrapped = hn::And(places, hn::Set(Integers(), lanes() - 1));
  return hn::IfThenElse(hn::RebindMask(Floats(), hn::Eq(wrapped, places)),
                        hn::TableLookupLanes(from, hn::IndicesFromVec(Floats(), wrapped)), otherwise);
}

// It touches nothing beyond the last of the elements.
template <int kStride, typename Stored>
HWY_INLINE Vector read_every(const Stored* from) {
  if constexpr (kStride == 1) return read(from);
  const auto places = hn::Mul(lane_numbers(), hn::Set(Integers(), kStride));
  Vector result = all(0);
  OUTPACE_UNROLLED_FOR (int part = 0; part < kStride; ++part) {
    const int start = std::min(part * lanes(), (lanes() - 1) * (kStride - 1));
    result = picked(read(from + start), hn::Sub(places, hn::Set(Integers(), start)), result);
  }
  return result;
}

// Only `count` elements, fewer than a vector holds. The other lanes read as zero.
template <int kStride, typename Stored>
HWY_INLINE Vector read_some_of_every(const Stored* from, int count) {
  if constexpr (kStride == 1) return read_some(from, count);
  Stored padded[kMaxLanes] = {};
  for (int i = 0; i < count; ++i) padded[i] = from[i * kStride];
  return read(padded);
}

template <int kRows>
void interleave(float* to, const float* rows, int columns) {
  for (int next = 0; next < columns; next += lanes()) {
    const int column = std::min(next, columns - lanes());
    const auto row = [&](int number) HWY_ATTR { return read(rows + number * columns + column); };
    float* const place = to + column * kRows;
    if constexpr (kRows == 2) hn::StoreInterleaved2(row(0), row(1), Floats(), place);
    if constexpr (kRows == 3) hn::StoreInterleaved3(row(0), row(1), row(2), Floats(), place);
    if constexpr (kRows == 4) hn::StoreInterleaved4(row(0), row(1), row(2), row(3), Floats(), place);
  }
}

inline SimdLoops::Interleave find_interleave(int64_t rows) {
  static_assert(kWidestVectorStride == 4);
  if (rows == 2) return interleave<2>;
  return rows == 3 ? interleave<3> : (rows == 4 ? interleave<4> : nullptr);
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
