// The loop of a Requantizer. Highway includes this file once per instruction set, so its guard toggles.
#if defined(OUTPACE_CPU_SIMD_REQUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_REQUANTIZE_INL_H
#undef OUTPACE_CPU_SIMD_REQUANTIZE_INL_H
#else
#define OUTPACE_CPU_SIMD_REQUANTIZE_INL_H
#endif

#include <hwy/highway.h>

#include "cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

// NaN becomes zero.
HWY_INLINE Vector rounded(Vector x, Requantizer::Rounding rounding) {
  const float least = rounding.bytes == DType::i8 ? INT8_MIN : 0;
  const Vector shifted = hn::Add(hn::Round(x), all(rounding.zero_point));
  return hn::Min(hn::Max(hn::IfThenZeroElse(hn::IsNaN(x), shifted), all(least)), all(least + UINT8_MAX));
}

HWY_INLINE Vector applied(Vector x, Requantizer::Affine affine) {
  return hn::Mul(hn::Add(x, all(affine.shift)), all(affine.factor));
}

// Rounds two vectors into one store, whose packing saturates. It returns false where that is no faster.
template <typename Result, int kVectors>
HWY_INLINE bool write_rounded([[maybe_unused]] const Vector (&x)[kVectors], [[maybe_unused]] float zero_point,
                              [[maybe_unused]] Result* to) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (kVectors == 2 && std::is_same_v<Result, uint8_t>) {
    // NaN converts to the lowest integer, and so ends as zero.
    const auto whole = [](Vector each)
                           HWY_ATTR { return _mm256_cvtps_epi32(at_most(all(INT16_MAX), each).raw); };
    const __m256i shorts = _mm256_adds_epi16(_mm256_packs_epi32(whole(x[0]), whole(x[1])),
                                             _mm256_set1_epi16(static_cast<int16_t>(zero_point)));
    const __m128i bytes =
        _mm_packus_epi16(_mm256_castsi256_si128(shorts), _mm256_extracti128_si256(shorts, 1));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm_shuffle_epi32(bytes, _MM_SHUFFLE(3, 1, 2, 0)));
    return true;
  }
#endif
  return false;
}

// Some vectors of columns, down all the rows. `Residual` is void if there is none.
template <typename Residual, typename Result, int kVectors>
HWY_INLINE void requantize_columns(const Requantizer& of, const Sink& sums, int rows, int skipped) {
  const TileColumns<kVectors> columns = {sums.column + skipped,
                                         first_lanes(sums.columns - skipped - (kVectors - 1) * kLanes)};
  hn::Vec<Integers> terms[kVectors];
  Vector scales[kVectors], biases[kVectors];
  OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) {
    terms[v] = hn::Zero(Integers());
    for (const auto& [by_column, factor] : of.terms) {
      if (by_column != nullptr)
        terms[v] = hn::Add(terms[v], hn::Mul(hn::BitCast(Integers(), columns.read_from(by_column, v)),
                                             hn::Set(Integers(), factor)));
    }
    scales[v] =
        of.scales != nullptr ? hn::Mul(all(of.scale), columns.read_from(of.scales, v)) : all(of.scale);
    biases[v] = of.bias != nullptr ? columns.read_from(of.bias, v) : all(-0.0F);
  }
  const bool is_bounded = of.floor > -kInfinity || of.ceiling < kInfinity;
  float* block = sums.block + skipped;
  const int64_t stride = sums.stride;
  for (int row = 0; row < rows; ++row, block += stride) {
    Vector x[kVectors];
    const auto for_each = [&](const auto& change) HWY_ATTR {
      OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) x[v] = change(v);
    };
    for_each([&](int v) HWY_ATTR {
      const auto whole = hn::Add(hn::BitCast(Integers(), read(block + v * kLanes)), terms[v]);
      return hn::Add(hn::Mul(hn::ConvertTo(Floats(), whole), scales[v]), biases[v]);
    });
    if (is_byte(of.first_rounding.bytes))
      for_each([&](int v) HWY_ATTR { return applied(rounded(x[v], of.first_rounding), of.rescaling); });
    if constexpr (!std::is_void_v<Residual>) {
      const Residual* const residual = elements<Residual>(of.residuals[row]);
      for_each([&](int v) HWY_ATTR {
        return hn::Add(x[v], applied(columns.read_from(residual, v), of.of_residual));
      });
    }
    if (is_bounded)
      for_each([&](int v) HWY_ATTR { return at_most(all(of.ceiling), at_least(all(of.floor), x[v])); });
    if (of.results != nullptr &&
        write_rounded(x, of.rounding.zero_point, elements<Result>(of.results[row]) + columns.first))
      continue;
    if constexpr (sizeof(Result) == 1) for_each([&](int v) HWY_ATTR { return rounded(x[v], of.rounding); });
    if (of.results == nullptr) {
      OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) write(x[v], block + v * kLanes);
    } else {
      Result* const result = elements<Result>(of.results[row]);
      OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) columns.write_to(result, v, x[v]);
    }
  }
}

// Both structures are copies, which no store can alias.
template <typename Residual, typename Result>
HWY_NOINLINE void requantize_block(const Requantizer of, const Sink sums, int rows) {
  int column = 0;
  for (; column + kLanes < sums.columns; column += 2 * kLanes)
    requantize_columns<Residual, Result, 2>(of, sums, rows, column);
  if (column < sums.columns) requantize_columns<Residual, Result, 1>(of, sums, rows, column);
}

template <typename Residual>
HWY_INLINE void requantize_with(const Requantizer& of, const Sink& sums, int rows) {
  if (of.rounding.bytes == DType::u8) return requantize_block<Residual, uint8_t>(of, sums, rows);
  if (of.rounding.bytes == DType::i8) return requantize_block<Residual, int8_t>(of, sums, rows);
  requantize_block<Residual, float>(of, sums, rows);
}

inline void requantize(const Requantizer& of, const Sink& sums, int rows) {
  if (of.residuals == nullptr) return requantize_with<void>(of, sums, rows);
  if (of.residual_type == DType::u8) return requantize_with<uint8_t>(of, sums, rows);
  if (of.residual_type == DType::i8) return requantize_with<int8_t>(of, sums, rows);
  requantize_with<float>(of, sums, rows);
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
