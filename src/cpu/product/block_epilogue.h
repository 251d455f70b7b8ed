#pragma once

#include <optional>
#include <vector>

#include "cpu/lowering.h"
#include "cpu/product/geometry.h"
#include "cpu/product/requantizing.h"
#include "cpu/simd/loops.h"
#include "cpu/simd/product_loops.h"

namespace outpace::cpu {

// An instruction of an epilogue, over a block of sums. Registers are numbered as the instructions are.
struct BlockAction {
  Code code;
  int number = 0;
  std::vector<int> operands;
  SimdLoops::Map map = nullptr;
  float constant = 0;
  bool is_quantizing = false;  // then `constant` is the zero point
  int tensor = 0;              // into BlockEpilogue::tensors
};

struct BlockProgram {
  int input = 0;  // the register that the block stands for
  std::vector<BlockAction> actions;
};

// An epilogue that runs on each block of sums as it is completed: its head in registers, and the rest while
// the block is in the first-level cache.
struct BlockEpilogue {
  static constexpr int kMostInstructions = 48;

  Head head;                                 // without its pointers
  std::optional<Requantizing> requantizing;  // in its place, after a product of bytes
  std::optional<Image> bias, floors;
  std::optional<int> residual;     // into `tensors`
  std::optional<int> destination;  // the same, if the head is all that there is
  BlockProgram rest;
  BlockProgram whole;  // without masks, columns that do not fill their vectors can have no head
  std::vector<Image> tensors;
  int instructions = 0;
  std::vector<View> accessed;

  // Nothing unless it computes in float32, int32 and bytes, has no guard, and reaches memory along the
  // channels.
  static std::optional<BlockEpilogue> of(const Region& epilogue, const Plan& plan, const ProductLoops& loops,
                                         int64_t columns);
};

}  // namespace outpace::cpu
