#include "ir/builder.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/error.h"
#include "base/ranges.h"

namespace outpace {
namespace {

uint64_t mixed(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15U;
  return hash ^ (hash >> 29);
}

template <typename T>
uint64_t mixed(uint64_t hash, const std::vector<T>& values) {
  for (const T value : values) hash = mixed(hash, static_cast<uint64_t>(value));
  return mixed(hash, values.size());
}

// Only the attributes that often tell apart many nodes of the same inputs and shape.
uint64_t hash_attributes(const Attributes& attributes) {
  if (const auto* op = std::get_if<Op>(&attributes)) return static_cast<uint64_t>(*op);
  if (const auto* slice = std::get_if<Slice>(&attributes)) return mixed(0, slice->starts);
  const auto* tensor = std::get_if<Tensor>(&attributes);
  return tensor != nullptr ? tensor->identity().low : 0;
}

uint64_t hash_node(const Node& node) {
  const uint64_t type = static_cast<uint64_t>(node.kind) << 8 | static_cast<uint64_t>(node.dtype);
  return mixed(mixed(mixed(mixed(0, type), node.shape), node.inputs), hash_attributes(node.attributes));
}

template <typename T>
bool same(const T& left, const T& right) {
  return left == right;
}

bool same(const Tensor& left, const Tensor& right) { return left.identity() == right.identity(); }

bool same_node(const Node& left, const Node& right) {
  const auto same_attributes = [&]<typename T>(const T& attributes) {
    return same(attributes, right.as<T>());
  };
  return left.kind == right.kind && left.dtype == right.dtype && left.shape == right.shape &&
         left.inputs == right.inputs && left.attributes.index() == right.attributes.index() &&
         std::visit(same_attributes, left.attributes);
}

}  // namespace

const Node& Value::node() const { return builder->graph()[id]; }

int64_t Value::extent(int axis) const {
  if (axis < -rank() || axis >= rank()) {
    fail(ErrorKind::invalid_model, "a tensor of shape {} has no axis {}", to_string(node().shape), axis);
  }
  return node().shape[axis < 0 ? axis + rank() : axis];
}

Value Builder::input(std::string name, DType dtype, Shape shape) {
  element_count(shape);  // fails on negative and overflowing extents
  const Value value = add({Kind::input, dtype, std::move(shape)});
  graph_.inputs.push_back({std::move(name), value.id});
  return value;
}

Value Builder::constant(const Tensor& tensor) {
  return add({Kind::constant, tensor.dtype(), tensor.shape(), {}, tensor.known_as(tensor.identity())});
}

Value Builder::scalar(DType dtype, double value) { return constant(Tensor::of(dtype, {}, {value})); }

void Builder::grow_table() {
  constexpr size_t kLeastEntries = 64;
  std::vector<Entry> larger(std::max(kLeastEntries, std::bit_ceil(4 * graph_.nodes.size())));
  for (const Entry& entry : by_hash_) {
    if (entry.id < 0) continue;
    size_t place = entry.hash & (larger.size() - 1);
    while (larger[place].id >= 0) place = (place + 1) & (larger.size() - 1);
    larger[place] = entry;
  }
  by_hash_ = std::move(larger);
}

Value Builder::add(Node node) {
  if (node.kind != Kind::input) {
    if (2 * graph_.nodes.size() >= by_hash_.size()) grow_table();
    const auto hash = static_cast<uint32_t>(hash_node(node));
    size_t place = hash & (by_hash_.size() - 1);
    for (; by_hash_[place].id >= 0; place = (place + 1) & (by_hash_.size() - 1)) {
      const Entry& entry = by_hash_[place];
      Node& earlier = graph_.nodes[entry.id];
      if (entry.hash != hash || !same_node(earlier, node)) continue;
      merge_into(earlier.origins, node.origins);
      merge_into(earlier.origins, origins_);
      return {this, entry.id};
    }
    by_hash_[place] = {hash, graph_.size()};
  }
  merge_into(node.origins, origins_);
  graph_.nodes.push_back(std::move(node));
  return {this, graph_.size() - 1};
}

void Builder::output(std::string name, Value value) {
  ensure(value.builder == this, "an output belongs to its builder");
  graph_.outputs.push_back({std::move(name), value.id});
}

int Builder::add_origin(Origin origin) {
  graph_.origins.push_back(std::move(origin));
  return static_cast<int>(graph_.origins.size()) - 1;
}

std::vector<int> Builder::set_origins(std::vector<int> origins) {
  std::sort(origins.begin(), origins.end());
  origins.erase(std::unique(origins.begin(), origins.end()), origins.end());
  return std::exchange(origins_, std::move(origins));
}

Graph Builder::finish() { return without_unused_nodes(graph_); }

Graph Builder::release() { return std::exchange(*this, {}).graph_; }

}  // namespace outpace
