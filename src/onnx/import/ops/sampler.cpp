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

Value Sampler::sample(const std::vector<Neighbours>& axes, Op op) const {
  std::vector<Neighbours> corners = {{}};
  for (const Neighbours& axis : axes) {
    std::vector<Neighbours> longer;
    for (const Neighbours& chosen : corners) {
      for (const Neighbour& neighbour : axis) longer.emplace_back(chosen).push_back(neighbour);
    }
    corners = std::move(longer);
  }
  Value result = corner(corners[0]);
  for (size_t index = 1; index < corners.size(); ++index) result = map(op, {result, corner(corners[index])});
  return result;
}

Value Sampler::corner(const Neighbours& chosen) const {
  Axes sources = leading_sources;
  std::vector<Value> indices = leading_indices;
  for (const Neighbour& neighbour : chosen) {
    sources.push_back(Gather::kIndexed);
    indices.push_back(cast(maximum(neighbour.position, 0), DType::i32));
  }
  std::optional<Value> weight, inside;
  for (const Neighbour& neighbour : chosen) {
    if (neighbour.weight) weight = weight ? *weight * *neighbour.weight : neighbour.weight;
    if (neighbour.inside) inside = inside ? *inside & *neighbour.inside : neighbour.inside;
  }
  Value element = gather(data, indices, sources, shape);
  if (weight) element = cast(element, weight->dtype()) * *weight;
  return inside ? zero_unless(*inside, element) : element;
}

}  // namespace outpace::onnx
