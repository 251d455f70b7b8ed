#pragma once

#include <functional>
#include <set>
#include <vector>

#include "region/region.h"

namespace outpace {

// Appends instructions to a Region, reusing equal ones. Each function returns an instruction's number.
class RegionWriter {
 public:
  explicit RegionWriter(Shape extents, int reduced = 0) : region_{std::move(extents), reduced, {}} {}
  RegionWriter(const RegionWriter&) = delete;
  RegionWriter& operator=(const RegionWriter&) = delete;

  int constant(DType dtype, Scalar value);
  int constant(DType dtype, double value) { return constant(dtype, Scalar::of(dtype, value)); }
  int result(DType dtype, int64_t distance = 0);
  int load(DType dtype, BufferId buffer, const Index& offset, const Guard& guard);
  Index clamp(int index, int64_t extent);
  int apply(Op op, DType dtype, std::vector<int> operands);
  int apply(Op op, int left, int right) { return apply(op, dtype_of(left), {left, right}); }
  int test(const Guard& guard);
  int choose(const Guard& guard, int where_it_holds, int elsewhere);
  int reduce(Op op, int operand);
  void store(int operand, BufferId buffer, const Index& offset, const Guard& guard,
             int64_t summed_columns = 0);

  // Appends code over the same loops, whose result instructions become the instructions `result` and
  // `partner`. Returns the new number of each instruction.
  std::vector<int> append(const Region& region, int result, int partner = -1);

  // The same, where `replace` may give another instruction for any one. It gets the old number, and the
  // instruction with its references renumbered.
  using Replace = std::function<std::optional<int>(int, const Instruction&)>;
  std::vector<int> append(const Region& region, const Replace& replace);

  DType dtype_of(int instruction) const { return region_.code[instruction].dtype; }
  Region finish() const { return without_dead_code(region_); }

 private:
  struct Before {
    const std::vector<Instruction>* code;
    bool operator()(int first, int second) const;
  };

  int add(Instruction instruction);
  int add_folded(Instruction instruction);

  Region region_;
  std::set<int, Before> distinct_{Before{&region_.code}};
};

}  // namespace outpace
