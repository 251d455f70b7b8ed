#pragma once

#include <optional>
#include <vector>

#include "ir/builder.h"

// The algebra of reshapes and permutes: any chain of them walks its base in nested strided loops.
namespace outpace::passes {

// One loop over a dense row-major tensor. Its extent is above one.
struct Factor {
  int64_t extent, stride;
};
using Factors = std::vector<Factor>;  // outermost first

// The loops that make up each axis of `shape`, or nothing if an axis would cut one unevenly.
std::optional<std::vector<Factors>> split_into_axes(const Factors& loops, const Shape& shape);

// A value as the elements of `base` in another order.
struct Rearrangement {
  Value base;
  Factors loops;  // neighbours that could be one loop are
};

// Looks through as many reshapes and permutes as can be composed.
Rearrangement trace_rearrangement(Value value);

// The one spelling of a rearrangement: at most a reshape, a permute and a reshape.
Value spell(const Rearrangement& rearrangement, const Shape& shape);

// reshape(value, shape) as a broadcast, if `value` is one and no new axis mixes repeated and real extents.
std::optional<Value> reshape_as_broadcast(Value value, const Shape& shape);

// The broadcast that `rearrangement` would turn into the broadcast `value`.
std::optional<Value> broadcast_before(const Rearrangement& rearrangement, Value value);

}  // namespace outpace::passes
