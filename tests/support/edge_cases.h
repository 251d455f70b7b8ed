#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"
#include "plan/plan.h"

// Hand-made graphs with their inputs, shared by every way of running a GPU's plan.
namespace outpace::testing {

struct EdgeCase {
  std::string name;
  Graph graph;
  std::vector<Tensor> inputs;
  double tolerance = 0;  // of each float element, as a share of its magnitude plus one
};

// Every scalar function, cast and reduction of every type, on limits, infinities and NaN.
std::vector<EdgeCase> scalar_cases();

// Empty and rank-0 tensors, outputs that are not computed, and models in types other than float32.
std::vector<EdgeCase> boundary_cases();

// Scans, sorts, scatters and suppressions: of every type, among other steps, and at the sizes where their
// kernels change ways. `scale` multiplies the longest.
std::vector<EdgeCase> routine_cases(int scale = 1);

// A bidirectional layer over sequences of up to `steps` steps, some of them empty.
EdgeCase recurrence_case(Recurrence::Cell cell, int64_t units, int64_t batch, int64_t steps = 5);

// A seeded convolution or product of bytes with zero points, whose sums come out as they are or are
// requantized exactly. `scale` multiplies its pixels.
EdgeCase byte_case(int seed, int scale = 1);
// Seeded products of float8 codes, some of 8,192 terms, and products with weights of 4 or 8 bits.
EdgeCase float8_case(int seed, int scale = 1);
EdgeCase packed_case(int seed);

// Custom calls that run on the host.
std::vector<EdgeCase> custom_cases();

// A line for each output that differs from the reference evaluator's, naming its first wrong element.
// Below float32, a case that is not exact gets the precision's tolerance.
std::string mismatches(const EdgeCase& edge_case, const std::vector<Tensor>& actual, Precision precision);

}  // namespace outpace::testing
