#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace outpace::testing {

enum class Special : uint8_t {
  not_finite,  // a few NaN and infinities, which must land exactly where the reference's do
  outliers,    // a few huge numbers, which must not disturb an element that does not read them
  zeros,       // a region of zeros; a zero that comes from it alone must be exact
};

// Float inputs with special values in some places, and what each element of the outputs must then be.
class SpecialValues {
 public:
  // The seed picks the kind of value too. `ordinary` has a tensor for each input of the graph.
  SpecialValues(const Graph& graph, std::vector<Tensor> ordinary, int seed);

  const std::vector<Tensor>& inputs() const { return inputs_; }

  // Describes the first wrong element, if there is one. An error is relative to the largest
  // ordinary element of its output, and to at least one.
  std::string mismatch(const std::vector<Tensor>& outputs, double tolerance) const;

 private:
  Special kind_;
  std::vector<Tensor> inputs_, expected_;
  // The outputs with NaN in place of each outlier, or of all but the zeros. That marks whatever reads those.
  std::vector<Tensor> traced_;
};

}  // namespace outpace::testing
