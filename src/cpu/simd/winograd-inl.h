// Winograd's transforms for the points 0, ±a, ±b and infinity. The divisors of the interpolation are left
// to the outputs, so that filters are cheap enough to transform in each run. Highway includes this file once
// per instruction set, so its guard toggles.
#if defined(OUTPACE_CPU_SIMD_WINOGRAD_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_WINOGRAD_INL_H
#undef OUTPACE_CPU_SIMD_WINOGRAD_INL_H
#else
#define OUTPACE_CPU_SIMD_WINOGRAD_INL_H
#endif

#include <algorithm>

#include "cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE::winograd {

// Points that are nearly reciprocal round less than the usual 1 and 2.
constexpr double kA = 0.625, kB = 1.5, kA2 = kA * kA, kB2 = kB * kB;
constexpr double kShareOfZero = 1 / (kA2 * kB2), kShareOfA = 1 / (2 * kA2 * (kA2 - kB2)),
                 kShareOfB = 1 / (2 * kB2 * (kB2 - kA2));

HWY_INLINE Vector times(double factor, Vector x) { return hn::Mul(all(static_cast<float>(factor)), x); }
HWY_INLINE Vector plus(Vector sum, double factor, Vector x) {
  return hn::MulAdd(all(static_cast<float>(factor)), x, sum);
}
HWY_INLINE Vector minus(Vector sum, double factor, Vector x) {
  return hn::NegMulAdd(all(static_cast<float>(factor)), x, sum);
}

HWY_INLINE void transform_input(const Vector (&in)[kPoints], Vector (&out)[kPoints]) {
  const Vector even_a = minus(in[4], kB2, in[2]), odd_a = minus(in[3], kB2, in[1]);
  const Vector even_b = minus(in[4], kA2, in[2]), odd_b = minus(in[3], kA2, in[1]);
  out[0] = plus(minus(in[4], kA2 + kB2, in[2]), kA2 * kB2, in[0]);
  out[1] = plus(even_a, kA, odd_a);
  out[2] = minus(even_a, kA, odd_a);
  out[3] = plus(even_b, kB, odd_b);
  out[4] = minus(even_b, kB, odd_b);
  out[5] = plus(minus(in[5], kA2 + kB2, in[3]), kA2 * kB2, in[1]);
}

HWY_INLINE float sum_of_lanes(Vector sums) { return hn::GetLane(hn::SumOfLanes(Floats(), sums)); }

template <typename Stored>
float energy(const float* pixel, const WeighedChannels& channels) {
  Vector total = all(0);
  for (int next = 0; next < channels.count; next += kLanes) {
    const int64_t channel = channels.first + std::min(next, channels.count - kLanes);
    const Vector x = read(elements<Stored>(pixel) + channel);
    total = hn::MulAdd(hn::Mul(x, x), read(channels.strengths + channel), total);
  }
  return sum_of_lanes(total);
}

template <typename Stored>
float inputs(const float* const* pixels, const WeighedChannels& of, float* planes, int64_t plane_stride) {
  const WeighedChannels channels = of;  // a copy cannot alias the planes
  Vector total = all(0);
  for (int next = 0; next < channels.count; next += kLanes) {
    const int channel = std::min(next, channels.count - kLanes);  // the last vector overlaps the one before
    Vector half[kPoints][kPoints];
    for (int x = 0; x < kPoints; ++x) {
      Vector in[kPoints], out[kPoints];
      OUTPACE_UNROLLED_FOR (int y = 0; y < kPoints; ++y)
        in[y] = read(elements<Stored>(pixels[y * kPoints + x]) + channels.first + channel);
      Vector squares = hn::Mul(in[0], in[0]);
      OUTPACE_UNROLLED_FOR (int y = 1; y < kPoints; ++y) squares = hn::MulAdd(in[y], in[y], squares);
      total = hn::MulAdd(squares, read(channels.strengths + channels.first + channel), total);
      transform_input(in, out);
      OUTPACE_UNROLLED_FOR (int y = 0; y < kPoints; ++y) half[y][x] = out[y];
    }
    float* plane = planes + channel;
    for (const auto& row : half) {
      Vector out[kPoints];
      transform_input(row, out);
      OUTPACE_UNROLLED_FOR (int x = 0; x < kPoints; ++x, plane += plane_stride) write(out[x], plane);
    }
  }
  return sum_of_lanes(total);
}

// The polynomial whose coefficients are `taps`, at plus and minus `point`.
template <int kSize>
HWY_INLINE void evaluate_pair(const Vector (&taps)[kSize], double point, float* positive, float* negative) {
  Vector even = taps[kSize - 1], odd = taps[kSize - 2];
  OUTPACE_UNROLLED_FOR (int i = kSize - 3; i >= 0; i -= 2) even = plus(taps[i], point * point, even);
  OUTPACE_UNROLLED_FOR (int i = kSize - 4; i >= 0; i -= 2) odd = plus(taps[i], point * point, odd);
  write(plus(even, point, odd), positive);
  write(minus(even, point, odd), negative);
}

// Down a filter, the polynomial has `kTerms` terms that count at this point.
template <int kSize, int kTerms>
HWY_INLINE void transform_filters(const float* weights, int64_t tap_stride, int count, float point,
                                  float* planes, int64_t plane_stride) {
  for (int i = 0; i < count; i += kLanes) {
    Vector taps[kSize];
    OUTPACE_UNROLLED_FOR (int x = 0; x < kSize; ++x) {
      taps[x] = read(weights + ((kTerms - 1) * kSize + x) * tap_stride + i);
      OUTPACE_UNROLLED_FOR (int y = kTerms - 2; y >= 0; --y) {
        taps[x] = hn::MulAdd(taps[x], all(point), read(weights + (y * kSize + x) * tap_stride + i));
      }
    }
    write(taps[0], planes + i);
    evaluate_pair(taps, kA, planes + plane_stride + i, planes + 2 * plane_stride + i);
    evaluate_pair(taps, kB, planes + 3 * plane_stride + i, planes + 4 * plane_stride + i);
    write(taps[kSize - 1], planes + 5 * plane_stride + i);
  }
}

template <int kSize>
void filters(const float* weights, int64_t tap_stride, int depth, int vectors, int point, float* planes,
             int64_t plane_stride) {
  constexpr float kValues[] = {0, kA, -kA, kB, -kB};
  const int count = depth * vectors * kLanes;
  if (point == 0 || point == kPoints - 1) {
    const float* row = weights + (point == 0 ? 0 : (kSize - 1) * kSize * tap_stride);
    transform_filters<kSize, 1>(row, tap_stride, count, 0, planes, plane_stride);
  } else {
    transform_filters<kSize, kSize>(weights, tap_stride, count, kValues[point], planes, plane_stride);
  }
}

template <int kSide>
HWY_INLINE void transform_output(const Vector (&in)[kPoints], Vector (&out)[kSide][1]) {
  const Vector even_a = times(kShareOfA, hn::Add(in[1], in[2])), odd_a = hn::Sub(in[1], in[2]);
  const Vector even_b = hn::Add(in[3], in[4]), odd_b = hn::Sub(in[3], in[4]);
  out[0][0] = plus(plus(even_a, kShareOfB, even_b), kShareOfZero, in[0]);
  if constexpr (kSide == 2) {
    out[1][0] = plus(plus(in[5], kShareOfA * kA, odd_a), kShareOfB * kB, odd_b);
  } else {
    out[1][0] = plus(times(kShareOfA * kA, odd_a), kShareOfB * kB, odd_b);
    out[2][0] = plus(times(kA2, even_a), kShareOfB * kB2, even_b);
    out[3][0] = plus(plus(in[5], kShareOfA * kA2 * kA, odd_a), kShareOfB * kB2 * kB, odd_b);
  }
}

template <int kSize>
void outputs(const float* planes, int64_t plane_stride, int tiles, int vectors, const Sink& where) {
  constexpr int kSide = kPoints + 1 - kSize;
  const Sink sink = where;  // a copy cannot alias the results
  for (int tile = 0; tile < tiles; ++tile) {
    for (int vector = 0; vector < vectors; ++vector, planes += kLanes) {
      Vector half[kSide][kPoints];
      for (int x = 0; x < kPoints; ++x) {
        Vector in[kPoints], out[kSide][1];
        OUTPACE_UNROLLED_FOR (int y = 0; y < kPoints; ++y)
          in[y] = read(planes + (y * kPoints + x) * plane_stride);
        transform_output(in, out);
        OUTPACE_UNROLLED_FOR (int y = 0; y < kSide; ++y) half[y][x] = out[y][0];
      }
      for (int y = 0; y < kSide; ++y) {
        Vector out[kSide][1];
        transform_output(half[y], out);
        emit(out, sink, (tile * kSide + y) * kSide, vector * kLanes);
      }
    }
  }
}

}  // namespace outpace::cpu::HWY_NAMESPACE::winograd
HWY_AFTER_NAMESPACE();

#endif
