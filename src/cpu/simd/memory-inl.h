// Vectors to and from narrow floats, and parts of vectors. Highway includes this file once per instruction
// set, so its guard toggles.
#if defined(OUTPACE_CPU_SIMD_MEMORY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_MEMORY_INL_H
#undef OUTPACE_CPU_SIMD_MEMORY_INL_H
#else
#define OUTPACE_CPU_SIMD_MEMORY_INL_H
#endif

#include <cstring>
#include <limits>

#include "cpu/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

// Rounds numbers below 2^22, by adding one from which on all floats are whole.
HWY_INLINE hn::Vec<Integers> small_integers(Vector value) {
  const Vector whole = all(0x1.8p23F);
  return hn::Sub(hn::BitCast(Integers(), hn::Add(value, whole)), hn::BitCast(Integers(), whole));
}

// Plain 16-bit words are bfloat16.
HWY_INLINE Vector read(const uint16_t* from) {
  const auto halves = hn::LoadU(hn::Rebind<uint16_t, Floats>(), from);
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Integers(), halves)));
}

HWY_INLINE void write(Vector value, uint16_t* to) {
  const hn::RebindToUnsigned<Floats> words;
  const hn::Rebind<uint16_t, Floats> halves;
  const Vector quiet = hn::IfThenElse(hn::IsNaN(value), all(std::numeric_limits<float>::quiet_NaN()), value);
  const auto bits = hn::BitCast(words, quiet);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(words, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(words, 0x7fff)));
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(Integers(), rounded)), halves, to);
}

HWY_INLINE Vector read(const hwy::float16_t* from) {
  return hn::PromoteTo(Floats(), hn::LoadU(hn::Rebind<hwy::float16_t, Floats>(), from));
}

HWY_INLINE void write(Vector value, hwy::float16_t* to) {
  const hn::Rebind<hwy::float16_t, Floats> halves;
  hn::StoreU(hn::DemoteTo(halves, value), halves, to);
}

// A byte is held as a float. One that is written is whole and in range.
template <typename Byte, typename = std::enable_if_t<sizeof(Byte) == 1>>
HWY_INLINE Vector read(const Byte* from) {
  return hn::ConvertTo(Floats(), hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<Byte, Floats>(), from)));
}

template <typename Byte, typename = std::enable_if_t<sizeof(Byte) == 1>>
HWY_INLINE void write(Vector value, Byte* to) {
  const hn::Rebind<Byte, Floats> bytes;
  hn::StoreU(hn::DemoteTo(bytes, small_integers(value)), bytes, to);
}

// Any byte but zero is true.
enum class BooleanByte : uint8_t {};

HWY_INLINE Vector read(const BooleanByte* from) {
  return hn::Min(read(reinterpret_cast<const uint8_t*>(from)), all(1));
}

// These touch only `count` elements, fewer than a vector holds. The other lanes read as zero.
template <typename Stored>
HWY_INLINE Vector read_some(const Stored* from, int count) {
  if constexpr (std::is_same_v<Stored, float> && !HWY_MEM_OPS_MIGHT_FAULT) {
    return hn::MaskedLoad(hn::FirstN(Floats(), count), Floats(), from);
  } else {
    Stored padded[kMaxLanes] = {};
    std::memcpy(padded, from, count * sizeof(Stored));
    return read(padded);
  }
}

template <typename Stored>
HWY_INLINE void write_some(Vector value, Stored* to, int count) {
  if constexpr (std::is_same_v<Stored, float> && !HWY_MEM_OPS_MIGHT_FAULT) {
    hn::BlendedStore(value, hn::FirstN(Floats(), count), Floats(), to);
  } else {
    Stored padded[kMaxLanes];
    write(value, padded);
    std::memcpy(to, padded, count * sizeof(Stored));
  }
}

HWY_INLINE Vector read_some_or(const float* from, int count, float others) {
  return hn::IfThenElse(hn::FirstN(Floats(), count), read_some(from, count), all(others));
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
