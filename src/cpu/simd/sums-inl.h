// A tile of sums in registers, and its way to memory. Highway includes this file once per instruction set,
// so its guard toggles.
#if defined(OUTPACE_CPU_SIMD_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_SUMS_INL_H
#undef OUTPACE_CPU_SIMD_SUMS_INL_H
#else
#define OUTPACE_CPU_SIMD_SUMS_INL_H
#endif

#include <hwy/highway.h>

#include "cpu/simd/math-inl.h"
#include "cpu/simd/product_loops.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

constexpr int kLanes = static_cast<int>(hn::MaxLanes(Floats()));
constexpr bool kIsAvx = HWY_TARGET <= HWY_AVX2;  // better targets have lower numbers

// These keep a NaN in `x`. An x86 processor's own give their second operand if either is NaN.
HWY_INLINE Vector at_least(Vector floor, Vector x) { return kIsAvx ? hn::Max(floor, x) : larger(floor, x); }
HWY_INLINE Vector at_most(Vector ceiling, Vector x) {
  return kIsAvx ? hn::Min(ceiling, x) : smaller(ceiling, x);
}

// Left to choose among the forms of this instruction, GCC moves the sums around and spills some.
HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET <= HWY_AVX2
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OUTPACE_FOR_EACH_SUM(row, vector)                \
  OUTPACE_UNROLLED_FOR (int row = 0; row < kRows; ++row) \
    OUTPACE_UNROLLED_FOR (int vector = 0; vector < kVectors; ++vector)

// The tile starts at `first_row` of the sink, and `skipped` columns after its first.
template <int kRows, int kVectors>
HWY_INLINE void emit(Vector (&sums)[kRows][kVectors], const Sink& sink, int first_row, int skipped) {
  const Head& head = sink.head;
  const int64_t column = sink.column + skipped;
  if (head.bias != nullptr) {
    OUTPACE_FOR_EACH_SUM (r, v) sums[r][v] = hn::Add(sums[r][v], read(head.bias + column + v * kLanes));
  }
  if (sink.residuals != nullptr) {
    OUTPACE_FOR_EACH_SUM (r, v) {
      sums[r][v] = hn::Add(sums[r][v], read(sink.residuals[first_row + r] + column + v * kLanes));
    }
  }
  if (head.floors != nullptr) {
    OUTPACE_FOR_EACH_SUM (r, v) sums[r][v] = at_least(read(head.floors + column + v * kLanes), sums[r][v]);
  }
  if (head.is_gated) {
    OUTPACE_FOR_EACH_SUM (r, v) {
      const Vector gate = hn::MulAdd(sums[r][v], all(head.slope), all(head.shift));
      sums[r][v] = hn::Mul(sums[r][v], at_most(all(head.ceiling), at_least(all(head.floor), gate)));
    }
  } else if (head.is_bounded) {
    OUTPACE_FOR_EACH_SUM (r, v)
      sums[r][v] = at_most(all(head.ceiling), at_least(all(head.floor), sums[r][v]));
  }
  if (float* const* results = sink.results) {
    OUTPACE_UNROLLED_FOR (int r = 0; r < kRows; ++r) {
      float* const row = results[first_row + r] + column;
      OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) write(sums[r][v], row + v * kLanes);
    }
  } else {
    const int64_t stride = sink.stride;
    float* const block = sink.block + first_row * stride + skipped;
    OUTPACE_FOR_EACH_SUM (r, v) write(sums[r][v], block + r * stride + v * kLanes);
  }
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
