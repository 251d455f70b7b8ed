#pragma once

// Comes before Highway's headers. Processors older than AVX2 get the portable loops. Vectors whose size is
// not known when compiling cannot form arrays, so Arm uses NEON.
#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
