#pragma once

#include <optional>

#include "cpu/product/geometry.h"
#include "cpu/simd/product_loops.h"

namespace outpace::cpu {

// The part of an integer product's epilogue that a Requantizer can do, with where its operands lie.
struct Requantizing {
  // A vector by column, perhaps times one number that is in memory.
  struct Operand {
    std::optional<Image> by_column, single;
  };

  Requantizer numbers;
  std::array<Operand, 2> terms;
  Operand scale, bias;
  std::optional<int> residual;  // its load
  int last = 0;                 // the instruction that it computes

  // Every access of the epilogue is a view along the channels. Nothing unless the sums become floats.
  static std::optional<Requantizing> of(const Region& epilogue, const Plan& plan);
  Requantizer in(const Memory& memory) const;  // without its rows
};

}  // namespace outpace::cpu
