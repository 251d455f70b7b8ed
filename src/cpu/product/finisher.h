#pragma once

#include "cpu/product/block_epilogue.h"
#include "cpu/product/workspace.h"

namespace outpace::cpu {

// Takes blocks of sums through an epilogue to memory.
class Finisher {
 public:
  static constexpr int kMostColumns = 512;

  // `columns` are those of the whole result. A block has at most `most_rows` by `most_columns`.
  Finisher(BlockEpilogue epilogue, const ProductLoops& loops, WorkspaceLayout& layout, int64_t columns,
           int64_t most_rows, int64_t most_columns);

  // The rows of one task.
  class Block {
   public:
    Block(const Finisher& finisher, const Memory& memory, std::byte* workspace, int64_t rows);

    // Every row is either located or discarded. The pixels of a run may be `step` columns apart.
    void locate(const Run& run, int64_t step = 1) const;
    void discard(int first, int count) const;

    // Calls `compute(sink)`, which gives all rows of these columns, rounded up to whole vectors. It may write
    // up to a vector before the sink's block.
    template <typename Compute>
    void produce(int64_t column, int64_t columns, const Compute& compute) const {
      const Sink sink = sink_for(column, columns);
      compute(sink);
      if (sink.results.starts == nullptr) run(sink);
    }

   private:
    float** places(int tensor) const { return finisher_.places_.in(workspace_) + int64_t{tensor} * rows_; }
    RowList rows_of(int tensor) const {
      return {places(tensor), finisher_.epilogue_.tensors[tensor].in_pairs()};
    }
    bool can_have_head(const Sink& sink) const {
      return finisher_.loops_.has_masks || sink.stride == sink.columns;
    }
    Sink sink_for(int64_t column, int64_t columns) const;
    void run(const Sink& sink) const;
    void run_rows(const BlockProgram& program, const Sink& sink, int first, int count) const;

    const Finisher& finisher_;
    const Memory& memory_;
    std::byte* workspace_;
    int rows_;
  };

 private:
  BlockEpilogue epilogue_;
  const ProductLoops& loops_;
  Slot<float*> places_;  // for each tensor, where each row starts
  Slot<float> sums_, registers_, discarded_;
};

}  // namespace outpace::cpu
