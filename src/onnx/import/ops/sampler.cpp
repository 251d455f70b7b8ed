#include "onnx/import/ops/sampler.h"

#include "onnx/import/ops/helpers.h"

namespace outpace::onnx {

Neighbours linear_neighbours(Value coordinate) {
  const Value low = map(Op::floor, {coordinate});
  const Value fraction = coordinate - low;
  return {{low, 1.0 - fraction}, {low + 1, fraction}};
}

Neighbours cubic_neighbours(Value coordinate) {
  constexpr double kA = -0.75;
  const auto near = [](Value d) { return (d * (kA + 2) - (kA + 3)) * d * d + 1; };
  const auto far = [](Value d) { return (((d - 5) * d + 8) * d - 4) * kA; };
  const Value low = map(Op::floor, {coordinate});
  const Value fraction = coordinate - low;
  return {{low - 1, far(fraction + 1)},
          {low, near(fraction)},
          {low + 1, near(1.0 - fraction)},
          {low + 2, far(2.0 - fraction)}};
}

Neighbours with_zeros_outside(Neighbours neighbours, Value extent) {
  for (Neighbour& neighbour : neighbours) {
    neighbour.inside = less(-1, neighbour.position) & less(neighbour.position, extent);
  }
  return neighbours;
}

Value Sampler::sample(const std::vector<Neighbours>& axes, Op op, const Neighbours& chosen) const {
  if (chosen.size() == axes.size()) return corner(chosen);
  std::vector<Value> terms;
  for (const Neighbour& neighbour : axes[chosen.size()]) {
    Neighbours longer = chosen;
    longer.push_back(neighbour);
    terms.push_back(sample(axes, op, longer));
  }
  Value result = terms[0];
  for (size_t index = 1; index < terms.size(); ++index) result = map(op, {result, terms[index]});
  return result;
}

Value Sampler::corner(const Neighbours& chosen) const {
  Axes sources = leading_sources;
  std::vector<Value> indices = leading_indices;
  for (const Neighbour& neighbour : chosen) {
    sources.push_back(Gather::kIndexed);
    indices.push_back(cast(maximum(neighbour.position, 0), DType::i32));
  }
  Value element = gather(data, indices, sources, shape);
  for (const Neighbour& neighbour : chosen) {
    if (neighbour.weight) element = cast(element, neighbour.weight->dtype()) * *neighbour.weight;
  }
  for (const Neighbour& neighbour : chosen) {
    if (neighbour.inside) element = zero_unless(*neighbour.inside, element);
  }
  return element;
}

}  // namespace outpace::onnx
