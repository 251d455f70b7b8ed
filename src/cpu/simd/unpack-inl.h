// Weights of 4 and 8 bits as floats. Highway includes this file once per instruction set, so its guard
// toggles.
#if defined(OUTPACE_CPU_SIMD_UNPACK_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_UNPACK_INL_H
#undef OUTPACE_CPU_SIMD_UNPACK_INL_H
#else
#define OUTPACE_CPU_SIMD_UNPACK_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>

#include "cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

template <int kPerByte>
class PackedBlock {
 public:
  static constexpr int kWidth = kPanelVectors * kLanes, kRowBytes = kWidth / kPerByte;

  HWY_INLINE PackedBlock(const PackedPanel& panel, int64_t number)
      : start_(panel.bytes + number * PackedPanel::block_bytes(kWidth, kPerByte, panel.block)),
        zero_points_{widened(start_ + kWidth * sizeof(float)),
                     widened(start_ + kWidth * sizeof(float) + kLanes)} {}

  HWY_INLINE Vector scale(int vector) const {
    return read(reinterpret_cast<const float*>(start_) + vector * kLanes);
  }
  HWY_INLINE const uint8_t* row(int64_t step) const {
    return start_ + kWidth * (sizeof(float) + 1) + step * kRowBytes;
  }

  HWY_INLINE Vector centered(int64_t step, int vector) const {
    auto codes = widened(row(step) + (kPerByte == 1 ? vector * kLanes : 0));
    if constexpr (kPerByte == 2)
      codes = vector == 0 ? hn::And(codes, hn::Set(Integers(), 15)) : hn::ShiftRight<4>(codes);
    return hn::ConvertTo(Floats(), hn::Sub(codes, zero_points_[vector]));
  }

 private:
  static HWY_INLINE hn::Vec<Integers> widened(const uint8_t* bytes) {
    return hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<uint8_t, Floats>(), bytes));
  }

  const uint8_t* start_;
  hn::Vec<Integers> zero_points_[kPanelVectors];
};

template <int kPerByte>
void unpack_as(const PackedPanel& panel, int64_t first, int64_t end, float* weights) {
  for (int64_t number = first / panel.block; first < end; ++number) {
    const PackedBlock<kPerByte> block(panel, number);
    const Vector scales[] = {block.scale(0), block.scale(1)};
    const int64_t start = number * panel.block;
    for (const int64_t last = std::min(end, start + panel.block); first < last;
         ++first, weights += panel.vectors * kLanes) {
      write(hn::Mul(block.centered(first - start, 0), scales[0]), weights);
      if (panel.vectors > 1) write(hn::Mul(block.centered(first - start, 1), scales[1]), weights + kLanes);
    }
  }
}

template <int kPerByte>
void multiply_packed_row_as(const PackedPanel& panel, const float* row, int64_t depth, float* sums) {
  constexpr int kStepsAtOnce = 4, kBytesAhead = 1024;
  Vector totals[] = {all(0), all(0)};
  for (int64_t number = 0; depth > 0; ++number, depth -= panel.block, row += panel.block) {
    const PackedBlock<kPerByte> block(panel, number);
    const int64_t steps = std::min(depth, panel.block);
    Vector parts[2][kPanelVectors] = {{all(0), all(0)}, {all(0), all(0)}};
    const auto add = [&](int64_t step, int part) HWY_ATTR {
      OUTPACE_UNROLLED_FOR (int v = 0; v < kPanelVectors; ++v)
        parts[part][v] = hn::MulAdd(all(row[step]), block.centered(step, v), parts[part][v]);
    };
    int64_t step = 0;
    for (; step + kStepsAtOnce <= steps; step += kStepsAtOnce) {
      __builtin_prefetch(block.row(step) + kBytesAhead);
      OUTPACE_UNROLLED_FOR (int i = 0; i < kStepsAtOnce; ++i) add(step + i, i % 2);
    }
    for (; step < steps; ++step) add(step, 0);
    OUTPACE_UNROLLED_FOR (int v = 0; v < kPanelVectors; ++v)
      totals[v] = hn::MulAdd(hn::Add(parts[0][v], parts[1][v]), block.scale(v), totals[v]);
  }
  OUTPACE_UNROLLED_FOR (int v = 0; v < kPanelVectors; ++v) write(totals[v], sums + v * kLanes);
}

inline void unpack(const PackedPanel& panel, int64_t first, int64_t end, float* weights) {
  (panel.per_byte == 2 ? unpack_as<2> : unpack_as<1>)(panel, first, end, weights);
}

inline void multiply_packed_row(const PackedPanel& panel, const float* row, int64_t depth, float* sums) {
  (panel.per_byte == 2 ? multiply_packed_row_as<2> : multiply_packed_row_as<1>)(panel, row, depth, sums);
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
