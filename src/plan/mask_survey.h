#pragma once

#include "ir/builder.h"

namespace outpace {

// A survey says what a mask does to each square tile of attention's scores, so that a kernel can skip those
// that are hidden and need not read the mask for those that it leaves alone. It is float32 [batch, heads,
// tiles of queries, tiles of keys], and the layers that share a mask share it.
//
// An element is kPlainTile if the tile's bias is all zeros and its mask keeps everything. Otherwise it is the
// least amount by which the tile's terms lie below the largest in their rows. A tile has no weight if that
// exceeds what the scores can make up for.
constexpr int64_t kSurveyedTile = 64;
constexpr double kPlainTile = -1;

// For long sequences with a bias or a mask that all heads share.
bool is_worth_surveying(const Graph& graph, const Node& attention);

Value with_survey(Value attention);

}  // namespace outpace
