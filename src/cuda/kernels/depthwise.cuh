// Depthwise convolution over channels-last tensors. A thread computes kLanes channels of a patch of
// outputs that lie one dilation apart, so that their windows overlap however large the dilation is.
//
// `C` holds the problem and the patch; see cuda/lower/depthwise.cpp. Weights are [taps][channels], of the
// type of the sums: f32, or i32 for bytes.
#pragma once

#include "common.cuh"

template <typename C, typename T, typename Sum, typename Epilogue>
DEVICE void depthwise(const C& sizes, const T* input, const Sum* weights, const Epilogue& epilogue) {
  constexpr int kVectors = ceil_div(C::kChannels, C::kLanes);
  constexpr int kReachX = (C::kPatchX - 1) * C::kStrideX + C::kTapsX;
  constexpr int kReachY = (C::kPatchY - 1) * C::kStrideY + C::kTapsY;
  release_next_kernel();

  // Patches that share rows of the input are neighbours in the grid, so the rows stay in cache.
  const u32 id = in_walking_order(blockIdx.x, gridDim.x, sizes.backwards) * C::kThreads + threadIdx.x;
  const int vector = id % kVectors;
  const u32 patch = id / kVectors, patch_row = patch / sizes.patches_x;
  const u32 patch_x = patch % sizes.patches_x, patch_y = patch_row % sizes.patches_y;
  const int image = patch_row / sizes.patches_y;
  const int left = patch_x % sizes.run_x * C::kPatchX * C::kDilationX + patch_x / sizes.run_x;
  const int top = patch_y % sizes.run_y * C::kPatchY * C::kDilationY + patch_y / sizes.run_y;
  if (image >= sizes.images || left >= sizes.width || top >= sizes.height) return;

  Pack<Sum, C::kLanes> taps[C::kTapsY][C::kTapsX];
  UNROLL for (int tap = 0; tap < C::kTapsY * C::kTapsX; ++tap) {
    taps[tap / C::kTapsX][tap % C::kTapsX] =
        load_pack<C::kLanes>(weights + (tap * kVectors + vector) * C::kLanes);
  }
  await_previous_kernel();
  typename Epilogue::Columns columns;
  epilogue.fetch(columns, 0, vector);

  const int first_x = left * C::kStrideX - sizes.pad_x, first_y = top * C::kStrideY - sizes.pad_y;
  const T* corner =
      input +
      ((static_cast<i64>(image) * sizes.input_height + first_y) * sizes.input_width + first_x) * C::kPitch +
      vector * C::kLanes;
  Sum sums[C::kPatchY][C::kPatchX][C::kLanes] = {};
  UNROLL for (int down = 0; down < kReachY; ++down) {
    Pack<T, C::kLanes> pixels[kReachX] = {};
    UNROLL for (int across = 0; across < kReachX; ++across) {
      const u32 y = first_y + down * C::kDilationY, x = first_x + across * C::kDilationX;
      if (y < sizes.input_height && x < sizes.input_width) {
        pixels[across] = load_pack<C::kLanes>(
            corner + (i64{down} * C::kDilationY * sizes.input_width + across * C::kDilationX) * C::kPitch);
      }
    }
    UNROLL for (int y = 0; y < C::kPatchY; ++y) {
      const int tap_y = down - y * C::kStrideY;
      if (tap_y < 0 || tap_y >= C::kTapsY) continue;
      UNROLL for (int x = 0; x < C::kPatchX; ++x) {
        UNROLL for (int tap_x = 0; tap_x < C::kTapsX; ++tap_x) {
          UNROLL for (int lane = 0; lane < C::kLanes; ++lane) {
            sums[y][x][lane] += pixels[x * C::kStrideX + tap_x][lane] * taps[tap_y][tap_x][lane];
          }
        }
      }
    }
  }

  UNROLL for (int y = 0; y < C::kPatchY; ++y) {
    UNROLL for (int x = 0; x < C::kPatchX; ++x) {
      const int at_y = top + y * C::kDilationY, at_x = left + x * C::kDilationX;
      if (at_y >= sizes.height || at_x >= sizes.width) continue;
      const int row = (image * sizes.height + at_y) * sizes.width + at_x;
      typename Epilogue::Cells cells;
      epilogue.fetch(cells, 0, row, vector);
      epilogue.finish(sums[y][x], columns, cells, 0, row, vector);
    }
  }
}
