#pragma once

#include <functional>
#include <optional>

#include "plan/plan.h"

// Sums of a convolution's result, or of its squares, over the pixels of each image: a global average pool, or
// the statistics of an instance or group norm. The convolution's step takes them over, so that a kernel can
// add up each tile while it has it in registers.
namespace outpace {

struct Pooling {
  int store;    // the epilogue's instruction whose elements are summed
  int moments;  // two if their squares are summed too
  int64_t images, channels, pixels;
  int64_t first, pitch;  // where the elements lie: they are channels-last, with pixels so far apart
};

// Nothing unless all that `sums` reduces are such sums, or sums of them.
std::optional<Pooling> as_pooling(const Region& epilogue, const Region& sums);

// Where the sum over one part of an image lies. Outside the guard, the image has no such part.
struct PartialSum {
  BufferId buffer;
  Index offset;
  Guard guard;
};
using PartialSumAt =
    std::function<PartialSum(int moment, const Index& image, const Index& channel, const Index& part)>;

// `sums` with a loop over so many parts of each image, in place of that over its pixels.
Region over_partial_sums(const Region& sums, const Pooling& pooling, int64_t parts, const PartialSumAt& at);

// Moves each such reduction into its convolution's step.
void merge_poolings(Plan& plan);

}  // namespace outpace
