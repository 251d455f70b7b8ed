#include "region/partners.h"

#include <algorithm>

#include "region/region.h"

namespace outpace {
namespace {

constexpr int64_t kVector = 8;  // so that each half is stored in whole vectors
constexpr int kMostVisits = 64;

bool is_pairable(const Graph& graph, const Node& anchor) {
  const bool is_dense = anchor.kind == Kind::conv ? anchor.as<Conv>().groups == 1 && anchor.rank() <= 5
                                                  : anchor.kind == Kind::matmul && anchor.rank() == 2;
  return is_dense && beneath_views(graph, graph[anchor.inputs[1]]).kind == Kind::constant;
}

class PartnerSearch {
 public:
  PartnerSearch(const Graph& graph, const Fusion& fusion, NodeId head,
                const std::function<bool(NodeId)>& follows_head)
      : graph_(graph), fusion_(fusion), head_(head), follows_head_(follows_head) {}

  bool reaches_operands(const Node& map, const Point& point) {
    return std::ranges::all_of(map.inputs, [&](NodeId input) { return reaches(input, point); });
  }

  PartnerUse use;

 private:
  bool reaches(NodeId id, const Point& point) {
    if (!follows_head_(id) || never_holds(point.guard)) return true;
    if (fusion_.head[id] == head_ && is_member_at(fusion_, id, point)) return true;
    if (id == head_) return is_partner(point);
    if (++visits_ > kMostVisits) return false;
    if (fusion_.head[id] == Fusion::kNone) use.passed.push_back(id);
    const Node& node = graph_[id];
    if (node.kind == Kind::map) return reaches_operands(node, point);
    if (is_invertible_view(node.kind))
      return reaches(node.inputs[0], {source_coordinates(graph_, node, point.coordinates), point.guard});
    if (node.kind != Kind::concat) return false;
    const int axis = node.as<Concat>().axis;
    int64_t start = 0;
    for (const NodeId part : node.inputs) {
      Point inner = point;
      inner.coordinates[axis] = point.coordinates[axis] - start;
      require_within(inner.guard, inner.coordinates[axis], graph_[part].shape[axis]);
      if (!is_empty(graph_[part]) && !reaches(part, inner)) return false;
      start += graph_[part].shape[axis];
    }
    return true;
  }

  bool is_partner(const Point& point) {
    const Shape& shape = graph_[head_].shape;
    std::vector<Index> loops = loop_variables(shape);
    const Index shift = point.coordinates[kPairedAxis] - loops[kPairedAxis];
    loops[kPairedAxis] = point.coordinates[kPairedAxis];
    const int64_t distance = std::abs(shift.constant());
    if (!shift.is_constant() || loops != point.coordinates || distance == 0 || distance % kVector != 0 ||
        shape[kPairedAxis] % (2 * distance) != 0 || (use.distance != 0 && use.distance != distance))
      return false;
    use.distance = distance;
    // Only a first half may look ahead, and only a second half back.
    std::vector<Index::Span> spans;
    for (const int64_t extent : shape) spans.push_back({0, extent - 1});
    for (int64_t first = shift.constant() > 0 ? distance : 0; first < shape[kPairedAxis];
         first += 2 * distance) {
      spans[kPairedAxis] = {first, first + distance - 1};
      const auto fails = [&](const Index& condition) { return condition.span_over(spans).last < 0; };
      if (std::ranges::none_of(point.guard, fails)) return false;
    }
    return true;
  }

  const Graph& graph_;
  const Fusion& fusion_;
  NodeId head_;
  int visits_ = 0;
  const std::function<bool(NodeId)>& follows_head_;
};

}  // namespace

bool is_member_at(const Fusion& fusion, NodeId member, const Point& point) {
  const Point& own = fusion.point[member];
  return own.coordinates == point.coordinates && std::ranges::all_of(own.guard, [&](const Index& condition) {
           return std::ranges::count(point.guard, condition) > 0;
         });
}

std::optional<PartnerUse> partner_use(const Graph& graph, const Fusion& fusion, NodeId head, int64_t distance,
                                      const Node& map, const Point& point,
                                      const std::function<bool(NodeId)>& follows_head) {
  if (!is_pairable(graph, graph[head])) return std::nullopt;
  PartnerSearch search(graph, fusion, head, follows_head);
  search.use.distance = distance;
  return search.reaches_operands(map, point) ? std::optional(std::move(search.use)) : std::nullopt;
}

}  // namespace outpace
