#pragma once

#include <set>
#include <string>
#include <vector>

#include "onnx/format/reader.h"
#include "onnx/format/source.h"

// Copies of a model that show what happens inside it. Only the main graph's values can be seen.
namespace outpace {

using ValueNames = std::set<std::string>;

// The needed nodes whose results depend on the elements of the model's inputs, in an order in which they can
// run.
std::vector<const onnx::SourceNode*> computing_nodes(const onnx::Source& source);

// Whether the node, or one inside it, is a convolution, a product or attention, or is made of them.
bool contains_product(const onnx::Source& source, const onnx::SourceNode& node);

bool draws_random_numbers(std::string_view op_type);

// Whether any operator of the model rounds to quantization steps.
bool quantizes(const onnx::Source& source);

// The model up to the first `count` of its computing nodes. Its outputs are the tensors that the rest would
// read, so what comes before them is fused as it is in the whole model.
onnx::Source truncated(const onnx::Source& source, size_t count);

// The model with these tensors as further inputs, in place of what its nodes compute under their names.
onnx::Source fed_with(onnx::Source source, const std::vector<onnx::NamedTensor>& tensors);

// The model with an output of one element for each computed tensor, named as the tensor is in `measured`: its
// largest magnitude.
struct RangeProbe {
  onnx::Source source;
  std::vector<std::string> measured;
};
RangeProbe range_probe(const onnx::Source& source);

// Where a model ranks or selects among computed numbers, as ArgMax and NonMaxSuppression do, any rounding may
// change the choice and all that follows from it.
struct Selections {
  ValueNames candidates;  // the computed tensors among which it chooses
  ValueNames choices;     // which are the same if it chose the same
  ValueNames consequences;
};
Selections selections_in(const onnx::Source& source);

onnx::Source with_more_outputs(onnx::Source source, const ValueNames& names);

}  // namespace outpace
