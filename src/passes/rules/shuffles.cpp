// A pixel shuffle keeps the outer factor of a convolution's channels and moves the inner one among the
// pixels, so neighbouring filters land far apart. With the filters in the other order, it stores whole
// vectors.

#include <map>
#include <set>

#include "passes/factors.h"
#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr int64_t kChannelsOfAVector = 8;
constexpr size_t kMostShuffledNodes = 16;

// How many neighbouring channels of the base go among the pixels, if the others stay ahead of them.
std::optional<int64_t> channels_among_pixels(const Rearrangement& chain) {
  const Shape strides = row_major_strides(chain.base.shape());
  if (strides.size() < 3) return std::nullopt;
  const int64_t image = strides[0], plane = strides[1];
  auto kept = chain.loops.begin();
  if (kept != chain.loops.end() && kept->stride == image) ++kept;
  if (chain.loops.end() - kept < 2 || kept[1].stride >= plane) return std::nullopt;
  const bool is_outer_factor = kept->stride > plane && kept->stride % plane == 0 &&
                               image % kept->stride == 0 && kept->stride * kept->extent % image == 0;
  return is_outer_factor ? std::optional(kept->stride / plane) : std::nullopt;
}

// An axis of [outer][inner] as [inner][outer].
Value with_factors_swapped(Value x, int axis, int64_t inner) {
  const Shape shape = x.shape();
  const Value split = reshape(x, {element_count({shape.begin(), shape.begin() + axis}), shape[axis] / inner,
                                  inner, element_count({shape.begin() + axis + 1, shape.end()})});
  return reshape(permute(split, {0, 2, 1, 3}), shape);
}

// Computes maps of one convolution and of constants with their channels swapped.
class ChannelSwap {
 public:
  ChannelSwap(Rewrite& rewrite, int64_t inner) : rewrite_(rewrite), inner_(inner) {}

  Proposal of(Value result) {
    const Proposal swapped = visit(result, -1);
    for (const auto& [id, readers] : readers_) {
      if (rewrite_.uses({result.builder, id}) != std::ssize(readers)) return std::nullopt;
    }
    return swapped;
  }

 private:
  Proposal visit(Value value, NodeId reader) {
    if (rewrite_.is_constant(value)) {
      const Value small = compact(value);
      return small.extent(1) == 1 ? value : broadcast(with_factors_swapped(small, 1, inner_), value.shape());
    }
    readers_[value.id].insert(reader);
    if (readers_.size() > kMostShuffledNodes) return std::nullopt;
    if (!swapped_.contains(value.id)) swapped_[value.id] = compute(value);
    return swapped_[value.id];
  }

  Proposal compute(Value value) {
    if (value.kind() == Kind::conv) {
      const auto geometry = attributes_of<Conv>(value);
      if (geometry.groups != 1 || !rewrite_.is_constant(value.input(1))) return std::nullopt;
      return conv(value.input(0), with_factors_swapped(value.input(1), 0, inner_), geometry);
    }
    if (value.kind() != Kind::map) return std::nullopt;
    std::vector<Value> operands = inputs_of(value);
    for (Value& operand : operands) {
      const Proposal swapped = visit(operand, value.id);
      if (!swapped) return std::nullopt;
      operand = *swapped;
    }
    return remap(value, operands);
  }

  Rewrite& rewrite_;
  int64_t inner_;
  std::map<NodeId, std::set<NodeId>> readers_;
  std::map<NodeId, Proposal> swapped_;
};

Proposal order_shuffled_filters(Rewrite& rewrite, Value root) {
  if (root.input(0).kind() != Kind::reshape || !rewrite.has_one_use(root.input(0))) return std::nullopt;
  const Rearrangement chain = trace_rearrangement(root);
  const std::optional<int64_t> inner = channels_among_pixels(chain);
  if (!inner || chain.base.extent(1) / *inner % kChannelsOfAVector != 0) return std::nullopt;
  const Proposal swapped = ChannelSwap(rewrite, *inner).of(chain.base);
  if (!swapped) return std::nullopt;
  const Value restored = with_factors_swapped(*swapped, 1, chain.base.extent(1) / *inner);
  return spell({restored, chain.loops}, root.shape());
}

}  // namespace

Family shuffle_rules() {
  return {"shuffles", {{"order-shuffled-filters", order_shuffled_filters, Roots(Kind::permute)}}};
}

}  // namespace outpace::passes
