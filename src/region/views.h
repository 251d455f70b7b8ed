#pragma once

#include <vector>

#include "ir/graph.h"
#include "region/index.h"

namespace outpace {

// An element of a node, as expressions in some loops, which exists where `guard` holds.
struct Point {
  std::vector<Index> coordinates;
  Guard guard;

  bool operator==(const Point&) const = default;
  bool operator<(const Point& other) const;
};

// Reshape, permute, slice and broadcast: what strides can usually express.
bool is_strided_view(Kind kind);

// Reshape, permute and slice: each element of the input is at most one element of the result.
bool is_invertible_view(Kind kind);

// The coordinates in its input of an element of a strided view or a window.
std::vector<Index> source_coordinates(const Graph& graph, const Node& view,
                                      const std::vector<Index>& coordinates);

// Where an element of its input appears in an invertible view.
Point point_in_view(const Graph& graph, const Node& view, const Point& source);

}  // namespace outpace
