#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cpu/kernel.h"
#include "plan/weight_store.h"

namespace outpace::cpu {

// Collects the kernels of a plan's steps, one step after another, and adds their scratch memory and
// prepared constants to the plan as buffers.
class Lowering {
 public:
  // A claim keeps a constant in memory beside its packed form, which only another shape would profit from.
  Lowering(Plan& plan, int threads, WeightStore<Tensor>& weights, bool keeps_claims);

  void begin_step(Step& step) { step_ = &step; }
  // Also lets go of the constants that are not needed any more, so that they and their packed forms are not
  // all in memory at once.
  std::vector<Kernel> end_step();

  // Whether any kernel so far reads the buffer. Constants that were only prepared from are not read.
  bool is_read(BufferId buffer) const { return read_.contains(buffer); }

  const Plan& plan() const { return plan_; }
  DType dtype_of(const View& view) const { return plan_.buffers[view.buffer].dtype; }
  bool is_constant(const View& view) const { return plan_.buffers[view.buffer].space == Space::constant; }
  int threads() const { return threads_; }
  int threads_for_step() const;

  void add_kernel(Kernel kernel, const std::vector<View>& accessed);
  void add_region(const Region& region);

  // An order lists axes from outermost to innermost.
  View add_scratch(DType dtype, const Shape& shape, const Axes& order);

  // What `make` turns a view of a constant into, unless an earlier step or program had the same `form` of it.
  View prepared(const View& constant, const std::string& form, const std::function<Tensor()>& make);
  // A constant buffer's elements in the buffer's type. A small one is copied out of a mapped file.
  Tensor kept(BufferId constant);
  int64_t prepared_bytes() const { return prepared_bytes_; }
  std::vector<WeightStore<Tensor>::Claim> take_claims() { return std::move(claims_); }

  // A dense copy, made now of a constant and otherwise in each run. Broadcast axes stay broadcast,
  // unless they are among the `filled_axes` innermost of the order.
  View copied(const View& view, DType dtype, const Axes& order, size_t filled_axes);

  // Where the epilogue stores the anchor's result, if it does nothing else and that is in f32.
  std::optional<View> plain_destination() const;
  void add_epilogue(const View& result);

  // Whether the step, which writes all of one buffer, may write over another that it reads once and last.
  // Both views are dense.
  bool can_overwrite(const View& source, const View& destination) const;
  // From this step on, `source` holds what `destination` would have.
  void overwrite(BufferId source, BufferId destination);

 private:
  Tensor shared_form(BufferId constant, const std::string& form, const std::function<Tensor()>& make);
  void release_pages_after_reading(int64_t bytes);
  BufferId add_buffer(DType dtype, int64_t elements);

  Plan& plan_;
  int threads_;
  Step* step_ = nullptr;
  std::vector<Kernel> kernels_;
  std::set<BufferId> read_;
  std::vector<std::vector<Step*>> users_;  // of each buffer that the plan came with, in order
  WeightStore<Tensor>& weights_;
  bool keeps_claims_;
  std::vector<WeightStore<Tensor>::Claim> claims_;
  std::map<std::pair<BufferId, std::string>, View> prepared_;
  int64_t prepared_bytes_ = 0;
  int64_t unreleased_bytes_ = 0;  // of mapped files, as an estimate
};

Axes row_major_order(size_t rank);
View permuted(const View& view, const Axes& order);
bool is_dense(const View& view, const Axes& order);

}  // namespace outpace::cpu
