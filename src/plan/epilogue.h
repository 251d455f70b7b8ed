#pragma once

#include <optional>
#include <vector>

#include "plan/plan.h"

namespace outpace {

// An anchor's epilogue that is one chain from its result to one store, in the terms that libraries
// offer: each link applies a scalar function to the running value.
struct EpilogueChain {
  struct Link {
    Op op;
    // The second operand of a binary function: a number, or a tensor as a view with the result's shape
    // (zero strides where it is broadcast). The running value is always the first operand.
    std::optional<double> number;
    std::optional<View> tensor;
  };
  std::vector<Link> links;
  View destination;  // with the result's shape
};

// Nothing if the epilogue branches, has guards or several stores, or addresses memory by division.
std::optional<EpilogueChain> as_chain(const Step& step);

// A convolution or product with its epilogue as one Region, which reduces over taps and channels.
// It is the definition of the step, and a fair tactic for small ones. Its loops are not simplified.
Region as_region(const Step& step);

}  // namespace outpace
