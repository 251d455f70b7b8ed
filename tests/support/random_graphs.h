#pragma once

#include <vector>

#include "ir/graph.h"

// Seeded graphs for property tests.
namespace outpace::testing {

// Views, maps, pools, reductions, routines and anchors in any order, with shared and tapped intermediates.
Graph random_graph(int seed);

// One anchor with odd sizes and a random epilogue. `scale` multiplies the pixels, rows or tokens.
Graph random_conv(int seed, int scale = 1);
Graph random_conv_of_many_tiles(int seed);  // several for each block, with few weights
Graph random_volume_conv(int seed, int scale = 1);
Graph random_grouped_conv(int seed, int64_t groups, int64_t width);
Graph random_depthwise(int seed, int scale = 1);
Graph random_matmul(int seed, int scale = 1);
Graph random_attention(int seed, int scale = 1);  // a scale of zero gives one query, and more keys
Graph random_masked_attention(int seed);          // long, with tiles that its mask hides or leaves alone
Graph random_attention_with_positions(int seed);  // a bias of two small terms, and some wide heads
Graph random_paired(int seed, int scale = 1);     // a gate or rotary positions after an anchor
Graph random_normed(int seed, int scale = 1);     // layer norms or RMS norms between products
Graph random_gated(int seed, int scale = 1);      // a pointwise layer after a map

// A convolution of floats or bytes, whose result or its square is summed over the pixels of each image.
Graph random_pooled(int seed, int scale = 1);

// A map of over 65,536 elements that transposes, or whose indices divide.
Graph random_large_map(int seed);

// One long reduction, softmax or norm.
Graph random_reduction(int seed, int scale = 1);

// A norm over groups of a convolution's channels, spelled as PyTorch exports it.
Graph random_group_norm(int seed, int scale = 1);

std::vector<Tensor> random_inputs(const Graph& graph, int seed);

// OUTPACE_TEST_CASES times `usual`, for a longer search than CI's.
int case_count(int usual);

// The worst error among the outputs: relative in L2, or absolute where that is smaller, because
// cancellation leaves some random outputs near zero. That does not excuse one that is all zeros.
double worst_error(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected);

}  // namespace outpace::testing
