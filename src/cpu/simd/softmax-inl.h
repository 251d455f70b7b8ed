// Attention's softmax. Highway includes this file once per instruction set, so its guard toggles.
#if defined(OUTPACE_CPU_SIMD_SOFTMAX_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef OUTPACE_CPU_SIMD_SOFTMAX_INL_H
#undef OUTPACE_CPU_SIMD_SOFTMAX_INL_H
#else
#define OUTPACE_CPU_SIMD_SOFTMAX_INL_H
#endif

#include <algorithm>

#include "cpu/simd/memory-inl.h"

HWY_BEFORE_NAMESPACE();
namespace outpace::cpu::HWY_NAMESPACE {

// Scales and masks the row, adds the bias and sets the padding to minus infinity. A NaN may go unnoticed in
// the peak that this returns, but not in the row's total.
HWY_INLINE float prepare_scores(const Scores& scores, int number) {
  float* const row = scores.values + number * scores.stride;
  const float* const bias = scores.biases != nullptr ? scores.biases[number] : nullptr;
  const float* const mask = scores.masks != nullptr ? scores.masks[number] : nullptr;
  const int count = scores.columns;
  Vector peaks = all(-kInfinity);
  const auto beside = [&](const float* operand, int i) HWY_ATTR {
    return count < lanes() ? read_some(operand, count) : read(operand + i);
  };
  const auto score_at = [&](int i) HWY_ATTR {
    Vector score = hn::Mul(read(row + i), all(scores.scale));
    if (mask != nullptr) score = hn::IfThenElse(hn::Eq(beside(mask, i), all(0)), all(scores.fill), score);
    return bias != nullptr ? hn::Add(score, beside(bias, i)) : score;
  };
  const int last = std::max(count - lanes(), 0);  // may overlap the vector before, so it is read first
  const Vector ending = hn::IfThenElse(hn::FirstN(Floats(), count - last), score_at(last), all(-kInfinity));
  int i = 0;
  for (; i + lanes() < count; i += lanes()) {
    const Vector score = score_at(i);
    write(score, row + i);
    peaks = hn::Max(peaks, score);
  }
  write(all(-kInfinity), row + i);
  write(ending, row + last);
  peaks = hn::Max(peaks, ending);
  return hn::GetLane(hn::MaxOfLanes(Floats(), peaks));
}

// Each pass is over several rows, so that one row's latency hides behind the next.
inline void softmax(const Scores& block) {
  constexpr int kRowsAtOnce = 8;
  const Scores scores = block;  // a copy cannot alias the values
  for (int first = 0; first < scores.rows; first += kRowsAtOnce) {
    const int rows = std::min(kRowsAtOnce, scores.rows - first);
    float* const values = scores.values + first * scores.stride;
    float peaks[kRowsAtOnce], shares[kRowsAtOnce];
    for (int r = 0; r < rows; ++r) peaks[r] = prepare_scores(scores, first + r);
    for (int r = 0; r < rows; ++r) {
      // Only a row that is masked throughout has a total of zero.
      const Vector peak = all(std::max(peaks[r], std::numeric_limits<float>::lowest()));
      float* const row = values + r * scores.stride;
      Vector totals = all(0);
      int i = 0;
      for (; i + lanes() < scores.columns; i += 2 * lanes()) {
        const Vector one = decay(hn::Sub(read(row + i), peak));
        const Vector other = decay(hn::Sub(read(row + i + lanes()), peak));
        write(one, row + i);
        write(other, row + i + lanes());
        totals = hn::Add(totals, hn::Add(one, other));
      }
      if (i < scores.columns) {
        const Vector last = decay(hn::Sub(read(row + i), peak));
        write(last, row + i);
        totals = hn::Add(totals, last);
      }
      const float total = hn::GetLane(hn::SumOfLanes(Floats(), totals));
      const bool is_zeroed = scores.zero_nan_rows ? !(total > 0) : scores.zero_masked_rows && total == 0;
      if (is_zeroed) std::fill_n(row, scores.columns, 0.0F);
      shares[r] = is_zeroed ? 0 : 1 / total;
    }
    for (int r = 0; r < rows; ++r) {
      float* const row = values + r * scores.stride;
      for (int i = 0; i < scores.columns; i += lanes())
        write(hn::Mul(read(row + i), all(shares[r])), row + i);
    }
  }
}

}  // namespace outpace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
