#pragma once

#include "cpu/product/block_epilogue.h"
#include "cpu/product/tasks.h"

// The ways to compute a convolution with constant weights. Only the direct one multiplies in bfloat16; the
// others widen such an input as they read it.
namespace outpace::cpu {

struct ConvJob {
  Geometry geometry;
  Image input;   // its channels are contiguous
  View weights;  // packed as the method asks
  BlockEpilogue epilogue;
  const ProductLoops* loops;
  int threads;
  int64_t bundle = 1;  // groups of the model that make up each group here, as blocks on its diagonal
  LiveExtents live_input, live_result;
  std::optional<View> excess;  // from excess_weights
  bool skips_padding = false;  // whether taps that lie there may be left out
};

// A Method is made of a job, and of `more`.
template <typename Method>
Kernel conv_kernel(std::string name, ConvJob given, auto... more) {
  const auto job = std::make_shared<const ConvJob>(std::move(given));
  const auto geometry_of = [job](const Memory& memory) {
    if (job->live_input.limits.empty() && job->live_result.limits.empty()) return job->geometry;
    return job->geometry.within(job->live_input.in(memory), job->live_result.in(memory));
  };
  return kernel_of(std::move(name), job->threads, geometry_of, [job, more...](const Geometry& geometry) {
    ConvJob corner = *job;
    corner.geometry = geometry;
    return std::make_shared<const Method>(std::move(corner), more...);
  });
}

// The weights are Panels, in pairs if the input is.
Kernel direct_kernel(ConvJob job);

// The weights are from packed_taps.
bool suits_depthwise(const Geometry& geometry, const ProductLoops& loops);
Kernel depthwise_kernel(ConvJob job);

// Transformed filters are four times the size, so unless they are few or much used, each run transforms
// them on their way from memory. The results are the same either way.
enum class WinogradFilters : uint8_t { panels, transformed };

// Nothing unless the method applies, and is expected to beat the direct one. Threads play no part in this.
std::optional<WinogradFilters> choose_winograd(const ConvJob& job);
Tensor transformed_filters(const Tensor& panels, const Geometry& geometry, const ProductLoops& loops);

// The job's weights are Panels. They also serve the tiles that are not balanced, which are computed plainly.
struct WinogradWeights {
  View strengths;  // from channel_strengths
  std::optional<View> transformed;
};
Kernel winograd_kernel(ConvJob job, WinogradWeights weights);

}  // namespace outpace::cpu
