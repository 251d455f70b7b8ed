#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/shape.h"
#include "ir/op.h"
#include "region/index.h"

namespace outpace {

using BufferId = int;

enum class Code : uint8_t {
  constant,  // `scalar`
  result,  // the element of the step's anchor at this point, or with an `extent` in the partner that far away
  load,    // buffer[offset] converted to `dtype` where `guard` holds; elsewhere zero, and nothing is read
  test,    // whether `guard` holds
  clamp,   // operands[0] as a coordinate: plus `extent` if negative, then clamped into [0, extent)
  apply,   // `op` of the operands
  reduce,  // operands[0] combined by `op` over all the reduced loops
  store,   // writes operands[0], converted to the buffer's type, to buffer[offset] where `guard` holds
};

// A store with this `extent` in a product's epilogue writes the sum of its operand over each run of so many
// columns. Its offset is the same within a run, and it has no guard.
constexpr int64_t kColumnsOfARun = 32;

// Values of type f16 and bf16 are held and computed as f32. Only a cast to those types rounds. A load
// or store of u16 moves the bits of a buffer of either type.
struct Instruction {
  Code code;
  DType dtype;
  Op op = Op::cast;
  std::vector<int> operands;  // earlier instructions
  Scalar scalar;
  int64_t extent = 0;
  BufferId buffer = -1;
  Index offset;  // in elements; its value atoms name clamp instructions
  Guard guard;
};

inline bool is_access(const Instruction& each) { return each.code == Code::load || each.code == Code::store; }
inline bool sums_runs(const Instruction& each) { return each.code == Code::store && each.extent > 0; }
inline bool applies(const Instruction& instruction, Op op) {
  return instruction.code == Code::apply && instruction.op == op;
}

// The type of what a load or store moves, in a buffer of `stored`.
inline DType accessed_type(const Instruction& access, DType stored) {
  return access.dtype == DType::u16 && is_half(stored) ? DType::u16 : stored;
}

// In a plan for many sizes, a call needs only the points whose coordinate is below a bound, or else only the
// others. A kernel may skip the rest.
struct Limit {
  Index coordinate;  // in the parallel loops
  int bound;         // into the plan's Bounds
  bool keeps_below = true;
};

// A fused loop nest. Variable i counts to extents[i]; the last `reduced` loops are those that
// reductions run over, and the others are independent. Every instruction has a value at every point.
// A reduction's value is the same along the reduced loops, and later instructions may combine it with
// values that are not (as softmax does). A store whose offset, guard and operand do not vary along
// the reduced loops writes once. No element is both read and written, and no extent is zero.
struct Region {
  Shape extents;
  int reduced = 0;
  std::vector<Instruction> code;
  std::vector<Limit> limits;

  int rank() const { return static_cast<int>(extents.size()); }
  int parallel_rank() const { return rank() - reduced; }
  int64_t parallel_size() const;
  int64_t reduced_size() const;
};

std::vector<Index> loop_variables(const Shape& extents);

// The coordinates of row-major position `flat`. The outermost is not wrapped if `flat` is out of range.
std::vector<Index> unflatten(const Index& flat, const Shape& shape);

Index dot(const std::vector<Index>& coordinates, const Shape& strides);

// How many distinct elements a load or store touches, at most.
int64_t reach_of(const Region& region, const Instruction& access);

// For each loop, how far its first iteration moves `offset`.
Shape first_strides(const Index& offset, int loops);

// Stores matter most, except in a reduction and where several gathers read runs of elements.
Code dominant_access(const Region& region);

// Those of the widest such access.
Shape dominant_strides(const Region& region);

// The same code over other loops: old variable i becomes `coordinates[i]`, written in the new ones.
Region reindexed(const Region& region, Shape extents, int reduced, const std::vector<Index>& coordinates);

// Removes the instructions that no store needs.
Region without_dead_code(const Region& region);

// The instructions whose values `instruction` uses: its operands, and those in its offset and guard.
std::vector<int> dependencies_of(const Instruction& instruction);

// The instruction with each reference to instruction i changed to numbers[i].
Instruction renumbered(Instruction instruction, const std::vector<int>& numbers);

// For each instruction, whether its value (for a store, its effect) changes along the loops
// [first, last). A result instruction changes along every parallel loop.
std::vector<bool> varies_along(const Region& region, int first, int last);

// For each instruction, the length of the longest chain of reductions that ends in it.
std::vector<int> reduction_depths(const Region& region);

// Pairs of columns, as in region/partners.h. They are a product's columns or a convolution's filters.
constexpr int kPairedAxis = 1;
Index first_of_pair(const Index& pair, int64_t distance);
Index partner_of(const Index& column, int64_t distance);
int64_t distance_of_pairs(const Region& epilogue);  // zero if it reads no partner

// An epilogue that reads partners, with a loop over the pairs in place of that over the columns. Its result
// instructions are now the first half of a pair and, with an extent, the second. Any other stays as it is.
Region in_pairs(const Region& epilogue);

// An epilogue on its own, for a result that lies at buffer[offset]. If it sums runs, it is a reduction.
Region reading_result_from(const Region& epilogue, BufferId buffer, const Index& offset);

bool is_zero_point(const Instruction& each);  // a whole constant, of at most a byte's magnitude

// A cast to bytes of round(steps), perhaps plus a constant within their range. Kernels do that as one
// function.
struct Quantizing {
  int steps;
  std::optional<int> zero_point;
};
std::optional<Quantizing> as_quantizing(const Region& region, const Instruction& cast);

std::string to_text(const Region& region);

}  // namespace outpace
