// Elements at listed places. Highway includes this file once per instruction set, so its guard toggles.
#if defined(OUTPACE_CPU_SIMD_GATHER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_GATHER_INL_H
#undef OUTPACE_CPU_SIMD_GATHER_INL_H
#else
#define OUTPACE_CPU_SIMD_GATHER_INL_H
#endif

#include "cpu/simd/integers-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

// When an image is enlarged, all places of a vector lie within the vector of memory that ends at the last of
// them. They are then picked out of that.
inline void gather_floats(float* out, const float* memory, int64_t start, const int64_t* places, int count) {
  int i = 0;
#if HWY_TARGET != HWY_SCALAR
  for (; i + lanes() <= count; i += lanes()) {
    const int64_t first = places[i + lanes() - 1] - (lanes() - 1);
    const LongVector low = hn::Sub(read_longs(places, i), hn::Set(Longs(), first));
    const LongVector high = hn::Sub(read_longs(places, i + long_lanes()), hn::Set(Longs(), first));
    const LongVector excess = hn::And(hn::Or(low, high), hn::Set(Longs(), -lanes()));
    if (start + first >= 0 && hn::AllTrue(Longs(), hn::Eq(excess, hn::Zero(Longs())))) {
      const auto within =
          hn::ConcatEven(Integers(), hn::BitCast(Integers(), high), hn::BitCast(Integers(), low));
      write(hn::TableLookupLanes(read(memory + (start + first)), hn::IndicesFromVec(Floats(), within)),
            out + i);
    } else {
      OUTPACE_UNROLLED_FOR (int k = 0; k < lanes(); ++k) out[i + k] = memory[start + places[i + k]];
    }
  }
#endif
  for (; i < count; ++i) out[i] = memory[start + places[i]];
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
