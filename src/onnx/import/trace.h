#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "ir/range_check.h"
#include "onnx/format/source.h"
#include "onnx/import/padding/buckets.h"
#include "onnx/import/padding/size_program.h"

// Importing a model whose sizes or branches depend on data. The import stops at each cut, has a segment of
// the computation run, and goes on with what was read back. The same shapes and answers give the same
// segments.
namespace outpace::onnx {

// Names a tensor that passes between segments. The model's inputs are 0, 1 and so on.
using Slot = int;

struct SegmentInput {
  Slot slot = -1;
  int64_t offset = 0;           // bytes into the slot's tensor
  std::optional<Tensor> known;  // in place of a slot
  bool is_random_key = false;   // likewise. All segments of a call take the same one
  bool is_live_sizes = false;   // likewise: the slots of the wiring's SizeProgram
  bool is_cleared = true;       // as Padder::is_cleared says
};

struct Reading {
  Slot slot;
  DType dtype;
  Shape shape;
  Origin origin;
  std::string what;
  // The elements of a size or an extent are the next symbols.
  enum class Use : uint8_t {
    value,   // which decides what follows
    size,    // whose bucket does
    extent,  // of an output, which decides nothing
  } use = Use::value;

  bool is_size() const { return use != Use::value; }
};

// What happens at a cut, in this order: the segment runs, tensors are read back, and others are released.
struct Wiring {
  std::vector<SegmentInput> inputs;
  std::vector<Slot> outputs;
  std::vector<Reading> readings;
  std::vector<Slot> released;
  std::optional<Origin> loop;                // whose iterations end here
  bool is_last = false;                      // then the outputs are the model's, and have no slots
  std::shared_ptr<const SizeProgram> sizes;  // null without padding
};

struct ImportedSegment {
  Graph graph;  // with no outputs if there is nothing to compute
  Wiring wiring;
  RangeChecks checks;              // whose flags follow the graph's other outputs
  std::vector<Axes> output_sizes;  // with padding: where each extent is among the live sizes, or -1
};

using Answers = std::vector<Tensor>;  // one for each reading

// Receives the segments in order. Returning nothing ends the trace.
using Tracer = std::function<std::optional<Answers>(ImportedSegment)>;

// What the engine wants of an import, and what its back end can take.
struct ImportMode {
  bool checks_indices = false;  // or else only constants must be in range, and others are clamped or skipped
  RecurrenceLimits
      recurrences;  // a layer within them is one node, and not its steps, if its cell is a usual one
};

// A model with no cut is one segment: the graph of import_model, and any checks. If it draws random
// numbers, their key is its last input.
//
// With `padding`, `shapes` are the capacities, and the segments serve all sizes in the buckets for which
// their guards hold. It may then throw NotPaddable.
void trace_model(const Source& source, const std::map<std::string, Shape>& shapes, const Tracer& tracer,
                 ImportMode mode = {}, const Padding* padding = nullptr);

// All that the model computes under the tracer's answers, as one graph. The tracer does not get the last
// segment. If it ends the trace, the graph's outputs are what had been computed by then. Random numbers are
// those of the fixed key. With `outputs_reads`, the values that were read back are further outputs, so the
// graph also holds the work that only decides a size or a branch.
Graph whole_trace(const Source& source, const std::map<std::string, Shape>& shapes, const Tracer& tracer,
                  bool outputs_reads = false, ImportMode mode = {});

// As much of the model as needs no values of the inputs, which for most models is import_model's graph.
Graph import_until_read(const Source& source, const std::map<std::string, Shape>& shapes);

using GraphEvaluator = std::function<std::vector<Tensor>(const Graph&, const std::vector<Tensor>& inputs)>;

// The whole trace for these inputs, which are in graph order. Only a model with cuts calls `evaluator`.
Graph import_for_inputs(const Source& source, const std::vector<Tensor>& inputs,
                        const GraphEvaluator& evaluator);

}  // namespace outpace::onnx
