// Quantized products that read one tensor become one. So do the maps that follow them, for as long as those
// are alike.

#include <algorithm>
#include <set>
#include <span>

#include "base/ranges.h"
#include "passes/activation_steps.h"
#include "passes/siblings.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr int kChannelAxis = 1;
constexpr int64_t kAlignedChannels = 16;

class QuantizedMerger {
 public:
  explicit QuantizedMerger(Driver& driver)
      : driver_(driver),
        graph_(driver.graph(values_)),
        readers_(readers_of(graph_)),
        constant_(constant_nodes(graph_)) {}

  bool run(bool of_bytes, std::vector<RewriteNote>& notes) {
    bool merged = false;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      std::vector<NodeId> rest = readers_[id];
      std::erase_if(rest, [&](NodeId reader) { return constant_[id] || !is_wanted(reader, of_bytes); });
      while (rest.size() > 1) {
        const NodeId first = rest[0];
        const auto others = std::stable_partition(rest.begin(), rest.end(),
                                                  [&](NodeId each) { return are_alike(first, each); });
        const std::vector<NodeId> siblings(rest.begin(), others);
        rest.erase(rest.begin(), others);
        if (siblings.size() < 2) continue;
        notes.push_back({std::string(kMergeSiblings), merge(siblings), {}});
        merged = true;
      }
    }
    return merged;
  }

 private:
  bool is_wanted(NodeId id, bool of_bytes) const {
    if (id == graph_.size()) return false;
    const Node& node = graph_[id];
    const bool is_dense = (node.kind == Kind::matmul && node.rank() == 2) ||
                          (node.kind == Kind::conv && node.as<Conv>().groups == 1);
    return is_dense && is_byte(graph_[node.inputs[1]].dtype) && constant_[node.inputs[1]] &&
           node.shape[kChannelAxis] % kAlignedChannels == 0 &&
           (of_bytes || !is_byte(graph_[node.inputs[0]].dtype));
  }

  bool are_alike(NodeId first, NodeId second) const {
    const Node &left = graph_[first], &right = graph_[second];
    if (left.kind != right.kind || left.dtype != right.dtype || left.inputs.size() != right.inputs.size())
      return false;
    if (std::holds_alternative<PackedWeights>(left.attributes))
      return left.as<PackedWeights>() == right.as<PackedWeights>() &&
             graph_[left.inputs[2]].dtype == graph_[right.inputs[2]].dtype;
    return left.kind == Kind::matmul ||
           (left.as<Conv>() == right.as<Conv>() &&
            std::ranges::equal(std::span(graph_[left.inputs[1]].shape).subspan(1),
                               std::span(graph_[right.inputs[1]].shape).subspan(1)));
  }

  Value operand(NodeId id, int index) const { return values_[graph_[id].inputs[index]]; }

  Value merged_product(const std::vector<NodeId>& siblings) const {
    const Node& first = graph_[siblings[0]];
    const Value x = operand(siblings[0], 0);
    const auto joined = [&](int index, int axis) {
      return concat(transformed(siblings, [&](NodeId each) { return operand(each, index); }), axis);
    };
    if (const auto* packing = std::get_if<PackedWeights>(&first.attributes))
      return packed_matmul(x, joined(1, 0), joined(2, 0), joined(3, 0), *packing);
    return first.kind == Kind::conv ? conv(x, joined(1, 0), first.as<Conv>()) : matmul(x, joined(1, 1));
  }

  // One that all the maps share, or else a vector of what each has for its channels.
  std::optional<Value> merged_operand(const std::vector<NodeId>& maps, std::vector<Value> parts) const {
    for (Value& part : parts) part = compact(part);
    if (std::ranges::count(parts, parts[0]) == parts.size() && parts[0].extent(kChannelAxis) == 1)
      return parts[0];
    if (const std::optional<Value> product = merged_factors(maps, parts)) return product;
    for (size_t i = 0; i < parts.size(); ++i) {
      if (!varies_only_along(parts[i].shape(), kChannelAxis) || !is_known_before(parts[i]))
        return std::nullopt;
      Shape shape(parts[i].rank(), 1);
      shape[kChannelAxis] = graph_[maps[i]].shape[kChannelAxis];
      parts[i] = broadcast(parts[i], shape);
    }
    return concat(parts, kChannelAxis);
  }

  // A run-time scale or zero point times constants stays that, so that a run joins nothing.
  std::optional<Value> merged_factors(const std::vector<NodeId>& maps,
                                      const std::vector<Value>& parts) const {
    std::vector<Value> factors[2];
    for (const Value part : parts) {
      const Value product =
          part.kind() == Kind::reshape && element_count_of(part) == 1 ? part.input(0) : part;
      if (!is_map(product, Op::mul) || !is_known_before(product)) return std::nullopt;
      for (const int index : {0, 1}) {
        const Value factor = product.input(index);
        factors[index].push_back(product == part ? factor : reshape(factor, part.shape()));
      }
    }
    const std::optional<Value> left = merged_operand(maps, factors[0]),
                               right = merged_operand(maps, factors[1]);
    return left && right ? std::optional(*left * *right) : std::nullopt;
  }

  // Whether it cannot depend on the products: it is made of constants and of what comes before them.
  bool is_known_before(Value value) const {
    const auto id = std::ranges::find(values_, value) - values_.begin();
    if (id == graph_.size()) return is_view(value.kind()) && is_known_before(value.input(0));
    return constant_[id] || id < first_product_ ||
           ((value.kind() == Kind::map || is_view(value.kind())) &&
            std::ranges::all_of(inputs_of(value), [&](Value input) { return is_known_before(input); }));
  }

  // Moves `ends` on to their readers, and gives the merged value there, if those are alike.
  std::optional<Value> advance(std::vector<NodeId>& ends, Value merged) const {
    std::vector<NodeId> maps;
    for (const NodeId end : ends) {
      if (readers_[end].size() != 1 || readers_[end][0] == graph_.size()) return std::nullopt;
      const Node &map = graph_[maps.emplace_back(readers_[end][0])], &first = graph_[maps[0]];
      if (map.kind != Kind::map || map.inputs[0] != end || map.inputs.size() > 2 ||
          map.as<Op>() != first.as<Op>() || map.dtype != first.dtype)
        return std::nullopt;
    }
    Node node = graph_[maps[0]];
    node.shape = merged.shape();
    node.inputs[0] = merged.id;
    if (node.inputs.size() == 2) {
      const std::optional<Value> other =
          merged_operand(maps, transformed(maps, [&](NodeId each) { return operand(each, 1); }));
      if (!other) return std::nullopt;
      node.inputs[1] = broadcast(*other, node.shape).id;
    }
    ends = maps;
    return merged.builder->add(std::move(node));
  }

  std::vector<int> merge(const std::vector<NodeId>& siblings) {
    std::set<int> all;
    for (const NodeId each : siblings) all.insert(graph_[each].origins.begin(), graph_[each].origins.end());
    std::vector<int> origins(all.begin(), all.end());
    values_[0].builder->set_origins(origins);
    first_product_ = std::ranges::min(siblings);
    std::vector<NodeId> ends = siblings;
    Value merged = merged_product(siblings);
    while (const std::optional<Value> next = advance(ends, merged)) merged = *next;
    int64_t start = 0;
    for (const NodeId end : ends) {
      const int64_t channels = graph_[end].shape[kChannelAxis];
      driver_.replace(values_[end], slice_axis(merged, kChannelAxis, start, channels));
      start += channels;
    }
    return origins;
  }

  Driver& driver_;
  std::vector<Value> values_;
  const Graph graph_;
  const Readers readers_;
  const std::vector<bool> constant_;
  NodeId first_product_ = 0;
};

}  // namespace

bool merge_quantized_siblings(Driver& driver, bool of_bytes, std::vector<RewriteNote>& notes) {
  return QuantizedMerger(driver).run(of_bytes, notes);
}

}  // namespace outpace::passes
