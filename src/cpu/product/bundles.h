#pragma once

#include "cpu/product/geometry.h"
#include "cpu/simd/product_loops.h"

namespace outpace::cpu {

// Groups of the model that share a vector of filters. Each filter has weights of zero for the other groups.
struct Bundle {
  int64_t channels, filters;  // of each group in it, and never counted in pairs
  int64_t groups;
  bool in_pairs;
};

// Zero times a NaN or an infinity of another group is NaN. This computes each sum that is NaN again, from its
// own group alone. `sums` is the result of `product`, whose segments are whole taps, with rows of `width`.
void redo_spoiled_sums(const Bundle& bundle, const PanelProduct& product, int64_t width, float* sums);

}  // namespace outpace::cpu
