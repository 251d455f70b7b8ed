// Vectors of a row's columns, of which the last may be cut short. Only AVX-512 has the masks for that, and
// only it has loops for bfloat16. Highway includes this file once per instruction set, so its guard toggles.
#if defined(OUTPACE_CPU_SIMD_COLUMNS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_COLUMNS_INL_H
#undef OUTPACE_CPU_SIMD_COLUMNS_INL_H
#else
#define OUTPACE_CPU_SIMD_COLUMNS_INL_H
#endif

#include <hwy/highway.h>

#include "cpu/simd/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

constexpr int kLanes = static_cast<int>(hn::MaxLanes(Floats()));
constexpr bool kIsAvx512 = HWY_TARGET <= HWY_AVX3;  // better targets have lower numbers

// Which lanes of a vector are in use, as bits.
using Part = uint16_t;
constexpr Part kWhole = 0xffff;

HWY_INLINE Part first_lanes(int count) { return count >= kLanes ? kWhole : (1 << count) - 1; }

#if HWY_TARGET <= HWY_AVX3

HWY_INLINE Vector read(const float* from, Part part) { return {_mm512_maskz_loadu_ps(part, from)}; }
HWY_INLINE void write(Vector value, float* to, Part part) { _mm512_mask_storeu_ps(to, part, value.raw); }

HWY_INLINE Vector read(const uint16_t* from, Part part) {
  const hn::Vec256<uint16_t> halves = {_mm256_maskz_loadu_epi16(part, from)};
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Integers(), halves)));
}

template <typename Byte, typename = std::enable_if_t<sizeof(Byte) == 1>>
HWY_INLINE Vector read(const Byte* from, Part part) {
  const hn::Vec128<Byte> bytes = {_mm_maskz_loadu_epi8(part, from)};
  return hn::ConvertTo(Floats(), hn::PromoteTo(Integers(), bytes));
}

template <typename Byte, typename = std::enable_if_t<sizeof(Byte) == 1>>
HWY_INLINE void write(Vector value, Byte* to, Part part) {
  _mm512_mask_cvtepi32_storeu_epi8(to, part, small_integers(value).raw);
}

// Needs the bfloat16 instructions, for which Highway has no target.
HWY_INLINE void write(Vector value, uint16_t* to, Part part) {
  __m256i halves;
  asm("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(value.raw));
  _mm256_mask_storeu_epi16(to, part, halves);
}

#else

template <typename Stored>
HWY_INLINE Vector read(const Stored* from, Part /*part*/) {
  return read(from);
}
template <typename Stored>
HWY_INLINE void write(Vector value, Stored* to, Part /*part*/) {
  write(value, to);
}

#endif

// The elements of a row that is addressed in words.
template <typename Stored>
HWY_INLINE Stored* elements(float* row) {
  return reinterpret_cast<Stored*>(row);
}
template <typename Stored>
HWY_INLINE const Stored* elements(const float* row) {
  return reinterpret_cast<const Stored*>(row);
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
