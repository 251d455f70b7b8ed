// Of two operations that commute, puts first the one that shrinks the tensor.

#include "passes/rule.h"
#include "passes/slicing.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

Proposal slice_before_map(Rewrite& rewrite, Value root) {
  if (root.input(0).kind() != Kind::map) return std::nullopt;
  return rewrite.has_one_use(root.input(0)) ? Proposal(map_of_slices(root.input(0), box_of(root)))
                                            : std::nullopt;
}

bool is_pointwise(Value convolution) {
  const auto geometry = attributes_of<Conv>(convolution);
  const Shape none(geometry.strides.size(), 0);
  const Value weights = convolution.input(1);
  return element_count_of(weights) == weights.extent(0) * weights.extent(1) && geometry.groups == 1 &&
         element_count(geometry.strides) == 1 && geometry.pads_before == none && geometry.pads_after == none;
}

// Whether `step` is linear in its first input and does the same to every image and channel.
bool is_linear_over_pixels(Rewrite& rewrite, Value step) {
  if (step.node().inputs.empty() || step.rank() < 2) return false;
  const Value x = step.input(0);
  if (x.rank() < 2 || x.extent(0) != step.extent(0) || x.extent(1) != step.extent(1)) return false;
  switch (step.kind()) {
    case Kind::reshape: return true;
    case Kind::reduce: return step.node().as<Reduce>().op == Op::add;
    case Kind::window: return step.node().as<Window>().taps.size() + 2 <= x.rank();
    case Kind::pad: return number_of(step.input(1)) == 0.0;
    case Kind::map:
      return (is_map(step, Op::mul) || is_map(step, Op::div)) && rewrite.is_constant(step.input(1)) &&
             compact(step.input(1)).extent(1) == 1;
    default: return false;
  }
}

// The nodes of a linear pool that nothing else reads, from the last to the first.
std::vector<Value> linear_pool_ending_at(Rewrite& rewrite, Value last) {
  std::vector<Value> steps;
  for (Value step = last; rewrite.has_one_use(step) && is_linear_over_pixels(rewrite, step);
       step = step.input(0)) {
    if (!steps.empty() && steps.back().kind() == Kind::window) {
      if (step.kind() == Kind::pad) steps.push_back(step);
      return steps;
    }
    steps.push_back(step);
  }
  if (steps.empty() || steps.back().kind() != Kind::window) steps.clear();
  return steps;
}

// `step` on a tensor with another number of channels.
Value replayed(Value step, Value x) {
  if (step.kind() == Kind::map) return map(attributes_of<Op>(step), {x, compact(step.input(1))});
  Node node = step.node();
  node.inputs[0] = x.id;
  node.shape[1] = x.extent(1);
  return x.builder->add(std::move(node));
}

Proposal conv_before_pool(Rewrite& rewrite, Value root) {
  if (!multiplies_floats(root) || !is_pointwise(root) || root.extent(1) >= root.input(0).extent(1))
    return std::nullopt;
  const std::vector<Value> pool = linear_pool_ending_at(rewrite, root.input(0));
  if (pool.empty()) return std::nullopt;
  const Value x = pool.back().input(0);
  if (x.shape() != root.input(0).shape()) return std::nullopt;  // the convolution would see more pixels
  Value result = conv(x, root.input(1), attributes_of<Conv>(root));
  for (auto step = pool.rbegin(); step != pool.rend(); ++step) result = replayed(*step, result);
  return result;
}

}  // namespace

Family narrowing_rules() {
  return {"narrowing",
          {{"slice-before-map", slice_before_map, Roots(Kind::slice)},
           {"conv-before-pool", conv_before_pool, Roots(Kind::conv)}}};
}

}  // namespace outpace::passes
