#pragma once

#include <set>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace outpace {

class ConstantCache;

// Makes quantizing round a few activations the other way, or as many as 16 bits might, to see what that
// changes.
enum class Dither : uint8_t { none, fine, coarse };

struct OptimizeOptions {
  bool tensor_cores = false;                        // reshape thin convolutions into work that suits them
  bool cpu_kernels = false;                         // likewise for those of the CPU
  ByteProducts byte_products = ByteProducts::none;  // without any, they become products of floats
  std::set<std::string> disabled;                   // rules or families of rules switched off, by name
  ConstantCache* constants = nullptr;               // shared with the other builds of the model
  // Other shapes are to come, so constants that would be new for each are computed at run time.
  bool defers_shape_constants = false;
  bool spills_constants = false;  // folded weights are kept for those shapes, so they go to a mapped file
  Dither dither = Dither::none;
};

// A rule that applied, or that nearly did.
struct RewriteNote {
  std::string rule;
  std::vector<int> origins;
  std::string declined;  // why not; empty if it applied
};

Graph optimize(Graph graph, const OptimizeOptions& options, std::vector<RewriteNote>* notes = nullptr);

// The names that `disabled` accepts.
std::vector<std::string> rewrite_names();

}  // namespace outpace
