#pragma once

#include <algorithm>

#include "cpu/harness.h"

namespace outpace::cpu {

inline Value random_link(Case& test, Value y, int channel_axis) {
  Shape channels(y.rank(), 1);
  channels[channel_axis] = y.extent(channel_axis);
  const Op op = test.any_of({Op::add, Op::add, Op::mul, Op::sub, Op::min, Op::max});
  switch (test.between(0, 10)) {
    case 0: return map(op, {y, test.constant(channels)});
    case 1: return map(op, {y, test.input(channels)});
    case 2: {
      // An operand in the result's own layout, as a residual connection has.
      Shape shape = y.shape();
      Axes order = {0, y.rank() - 1};
      for (int axis = 1; axis + 1 < y.rank(); ++axis) order.push_back(axis);

      if (channel_axis != 1 || y.rank() == 2) return map(op, {y, test.input(shape)});
      std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
      return map(op, {y, permute(test.input(shape), order)});
    }
    case 3: return maximum(y, 0);
    case 4: return minimum(maximum(y, -0.5), 2);
    case 5: return y / 3.0 + 0.25;
    case 6: return map(test.any_of({Op::gelu, Op::gelu_tanh, Op::sigmoid, Op::tanh, Op::abs, Op::neg}), {y});
    case 7: return y * map(Op::sigmoid, {y});
    case 8: return y * minimum(maximum(y * 0.25 + 0.5, 0), 1);
    case 9: return select(map(Op::less, {y, test.scalar(0)}), y * test.constant(channels), y);
    default: return y + test.constant(channels);
  }
}

inline Value with_random_epilogue(Case& test, Value y, int channel_axis) {
  for (int64_t links = test.between(0, 3); links > 0; --links) y = random_link(test, y, channel_axis);
  return y;
}

inline Value to_channels_last(Value x) {
  Axes order = {0};
  for (int axis = 2; axis < x.rank(); ++axis) order.push_back(axis);
  order.push_back(1);
  return permute(x, order);
}

}  // namespace outpace::cpu
