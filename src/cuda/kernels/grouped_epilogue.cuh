// The epilogue of a grouped convolution that cuDNN has computed. Its engines bundle narrow groups with
// weights of zero, so a NaN or an infinity makes other groups NaN. Such sums are computed again, plainly.
//
// `C` holds the problem; see cuda/lower/grouped_epilogue.cpp. A thread takes kLanes filters of one pixel.
#pragma once

#include "plain_sum.cuh"

template <typename C, typename T, typename Epilogue>
DEVICE void grouped_epilogue(const C& sizes, const T* sums, const PlainOperands<T>& plain,
                             const Epilogue& epilogue) {
  release_next_kernel();
  await_previous_kernel();
  const i64 id = i64{blockIdx.x} * C::kThreads + threadIdx.x;
  if (id / C::kVectors >= sizes.rows) return;
  const int row = id / C::kVectors, vector = id % C::kVectors;
  typename Epilogue::Columns columns;
  typename Epilogue::Cells cells;
  const auto pack = load_pack<C::kLanes>(sums + id * C::kLanes);
  epilogue.fetch(columns, 0, vector);
  epilogue.fetch(cells, 0, row, vector);
  f32 values[C::kLanes];
  UNROLL for (int lane = 0; lane < C::kLanes; ++lane) {
    values[lane] = pack[lane];
    if (values[lane] != values[lane]) values[lane] = plain_sum(sizes, plain, row, vector * C::kLanes + lane);
  }
  epilogue.finish(values, columns, cells, 0, row, vector);
}
