// A tile of sums in registers, and its way to memory. Highway includes this file once per instruction set,
// so its guard toggles.
#if defined(OUTPACE_CPU_SIMD_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_SUMS_INL_H
#undef OUTPACE_CPU_SIMD_SUMS_INL_H
#else
#define OUTPACE_CPU_SIMD_SUMS_INL_H
#endif

#include <hwy/highway.h>

#include <bit>

#include "cpu/simd/columns-inl.h"
#include "cpu/simd/product_loops.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

constexpr bool kIsAvx = HWY_TARGET <= HWY_AVX2;

// These keep a NaN in `x`. An x86 processor's own give their second operand if either is NaN.
HWY_INLINE Vector at_least(Vector floor, Vector x) { return kIsAvx ? hn::Max(floor, x) : larger(floor, x); }
HWY_INLINE Vector at_most(Vector ceiling, Vector x) {
  return kIsAvx ? hn::Min(ceiling, x) : smaller(ceiling, x);
}

// Stands for uint8 where there is no VNNI.
struct SaturatingByte {};
alignas(64) constexpr uint64_t kOnes[] = {0x1000100010001, 0x1000100010001, 0x1000100010001,
                                          0x1000100010001, 0x1000100010001, 0x1000100010001,
                                          0x1000100010001, 0x1000100010001};  // as shorts

// A word of shorts is multiplied by two bytes of weights, which are widened as they are read.
template <typename Stored>
constexpr int kVectorsInWeights = std::is_same_v<Stored, int16_t> ? 2 : 1;

template <typename Stored>
HWY_INLINE Vector read_weights(const float* from) {
  if constexpr (std::is_same_v<Stored, int16_t>) {
#if HWY_TARGET == HWY_SCALAR
    const int16_t shorts[] = {elements<int8_t>(from)[0], elements<int8_t>(from)[1]};
    return all(std::bit_cast<float>(shorts));
#else
    const hn::Repartition<int16_t, Floats> shorts;
    return hn::BitCast(Floats(), hn::PromoteTo(shorts, hn::LoadU(hn::Rebind<int8_t, decltype(shorts)>(),
                                                                 elements<int8_t>(from))));
#endif
  } else {
    return read(from);
  }
}

// Left to choose among the forms of these instructions, GCC moves the sums around and spills some.
template <typename Stored>
HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET <= HWY_AVX2
  if constexpr (std::is_same_v<Stored, float>) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else if constexpr (std::is_same_v<Stored, int16_t>) {
    Vector products;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(products.raw)
                 : "v"(a.raw), "v"(b.raw));
  } else if constexpr (std::is_same_v<Stored, SaturatingByte>) {
    Vector products;
    asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(products.raw)
                 : "v"(a.raw), "v"(b.raw), "m"(kOnes));
  } else if constexpr (std::is_same_v<Stored, uint8_t>) {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
#else
  if constexpr (std::is_same_v<Stored, int16_t>) {
    const auto high = [](Vector x) { return hn::ShiftRight<16>(hn::BitCast(Integers(), x)); };
    const auto low = [](Vector x) {
      return hn::ShiftRight<16>(hn::ShiftLeft<16>(hn::BitCast(Integers(), x)));
    };
    sum = hn::BitCast(Floats(), hn::Add(hn::BitCast(Integers(), sum),
                                        hn::Add(hn::Mul(low(a), low(b)), hn::Mul(high(a), high(b)))));
  } else {
    sum = hn::MulAdd(a, b, sum);
  }
#endif
}

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define OUTPACE_FOR_EACH_SUM(row, vector)                \
  OUTPACE_UNROLLED_FOR (int row = 0; row < kRows; ++row) \
    OUTPACE_UNROLLED_FOR (int vector = 0; vector < kVectors; ++vector)

// The columns of a tile.
template <int kVectors>
struct TileColumns {
  int64_t first;
  Part last;

  template <typename Stored>
  HWY_INLINE Vector read_from(const Stored* row, int vector) const {
    const Stored* const from = row + first + vector * kLanes;
    return vector + 1 < kVectors ? read(from) : read(from, last);
  }

  template <typename Stored>
  HWY_INLINE void write_to(Stored* row, int vector, Vector value) const {
    write(value, row + first + vector * kLanes, vector + 1 < kVectors ? kWhole : last);
  }
};

template <typename Stored, int kRows, int kVectors>
HWY_INLINE void add_rows(Vector (&sums)[kRows][kVectors], float* const* rows, TileColumns<kVectors> columns) {
  OUTPACE_FOR_EACH_SUM (r, v)
    sums[r][v] = hn::Add(sums[r][v], columns.read_from(elements<Stored>(rows[r]), v));
}

template <typename Stored, int kRows, int kVectors>
HWY_INLINE void write_rows(Vector (&sums)[kRows][kVectors], float* const* rows,
                           TileColumns<kVectors> columns) {
  OUTPACE_UNROLLED_FOR (int r = 0; r < kRows; ++r) {
    auto* const row = elements<Stored>(rows[r]);
    OUTPACE_UNROLLED_FOR (int v = 0; v < kVectors; ++v) columns.write_to(row, v, sums[r][v]);
  }
}

// The tile starts at `first_row` of the sink, and `skipped` columns after its first.
template <int kRows, int kVectors>
HWY_INLINE void emit(Vector (&sums)[kRows][kVectors], const Sink& sink, int first_row, int skipped) {
  const Head& head = sink.head;
  const TileColumns<kVectors> columns = {sink.column + skipped,
                                         first_lanes(sink.columns - skipped - (kVectors - 1) * kLanes)};
  if (head.bias != nullptr) {
    OUTPACE_FOR_EACH_SUM (r, v) sums[r][v] = hn::Add(sums[r][v], columns.read_from(head.bias, v));
  }
  if (kIsAvx512 && sink.residuals.in_pairs) {
    add_rows<uint16_t>(sums, sink.residuals.starts + first_row, columns);
  } else if (sink.residuals.starts != nullptr) {
    add_rows<float>(sums, sink.residuals.starts + first_row, columns);
  }
  if (head.floors != nullptr) {
    OUTPACE_FOR_EACH_SUM (r, v) sums[r][v] = at_least(columns.read_from(head.floors, v), sums[r][v]);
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
  if (kIsAvx512 && sink.results.in_pairs) {
    write_rows<uint16_t>(sums, sink.results.starts + first_row, columns);
  } else if (sink.results.starts != nullptr) {
    write_rows<float>(sums, sink.results.starts + first_row, columns);
  } else {
    const int64_t stride = sink.stride;
    float* const block = sink.block + first_row * stride + skipped;
    OUTPACE_FOR_EACH_SUM (r, v) write(sums[r][v], block + r * stride + v * kLanes);
  }
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
