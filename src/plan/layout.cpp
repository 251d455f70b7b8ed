#include "plan/layout.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/custom_call.h"
#include "plan/storage_type.h"
#include "plan/strides.h"
#include "plan/view_strides.h"

namespace outpace {
namespace {

constexpr int64_t kExpansion = 4;
constexpr int kMostAdoptedViews = 8;  // each may double the size of an index

class LayoutPlanner {
 public:
  LayoutPlanner(const Graph& graph, const Fusion& fusion, const PlanOptions& options,
                ConstantCache* constants)
      : graph_(graph),
        fusion_(fusion),
        options_(options),
        orders_(natural_orders(graph)),
        types_(storage_types(graph, options.precision, constants)) {
    layout_.placements.resize(graph.size());
    layout_.appendages.resize(graph.size());
    layout_.grown_outputs.resize(graph.inputs.size(), -1);
    layout_.operands.resize(graph.size());
    layout_.results.resize(graph.size());
  }

  // Fixed places come first, then what anchors need, and last what any layout would serve.
  Layout run() && {
    place_ports();
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (fusion_.assembled[id]) graph_[id].kind == Kind::append ? place_append(id) : place_concat(id);
    }
    for (const NodeId id : fusion_.order) {
      if (is_anchor(graph_, graph_[id])) place_operands(id);
      if (is_routine(graph_[id])) place_routine(id);
      if (samples_image(graph_, graph_[id])) {
        const NodeId image = graph_[id].inputs[0];
        layout_.operands[id] = {operand_view(image, Need::channels_last, types_[image].preferred)};
      }
    }
    for (const NodeId id : fusion_.order) {
      if (graph_[id].kind == Kind::constant) {
        layout_.placements[id].insert(layout_.placements[id].begin(),
                                      {constant_view(id, types_[id].preferred)});
      } else if (is_read_by_regions(id) && !is_readable(id)) {
        const NodeId home = home_of(id);
        place(home, allocated(layout_for_regions(home), types_[home].preferred));
      }
    }
    return std::move(layout_);
  }

 private:
  View dense_view(NodeId id, Buffer buffer) {
    const Shape& shape = graph_[id].shape;
    buffer.elements = element_count(shape);
    layout_.buffers.push_back(std::move(buffer));
    return {static_cast<BufferId>(layout_.buffers.size() - 1), 0, shape, row_major_strides(shape)};
  }

  View constant_view(NodeId id, DType dtype) {
    const auto [entry, added] = constants_.try_emplace({id, dtype});
    if (added)
      entry->second =
          dense_view(id, {.space = Space::constant, .dtype = dtype, .data = graph_[id].as<Tensor>()});
    return entry->second;
  }

  View allocated(View view, DType dtype) {
    view.buffer = static_cast<BufferId>(layout_.buffers.size());
    layout_.buffers.push_back({Space::arena, dtype, elements_spanned(view)});
    return view;
  }

  // Any kernel for bytes takes four at a time.
  int64_t alignment(DType dtype) const {
    return std::max(options_.alignment / size_of(dtype), is_byte(dtype) ? 4 : 1);
  }

  // Rows that an anchor writes are padded, so that it can store whole vectors.
  View natural_layout(NodeId id, DType dtype) const {
    const Node& node = graph_[id];
    const NodeId head = fusion_.head[id];
    const bool padded = head != Fusion::kNone && is_anchor(graph_, graph_[head]) && node.rank() > 0 &&
                        node.shape[orders_[id].back()] > alignment(dtype);
    return layout_in_order(node.shape, orders_[id], padded ? alignment(dtype) : 1);
  }

  // A tensor that is only expanded on its way to a fixed place, as by a final resize, follows that
  // place's order: the large side then reads along memory as it writes.
  View layout_for_regions(NodeId id) const {
    const Node& node = graph_[id];
    NodeId at = id;
    while (layout_.placements[at].empty() && !fusion_.consumers[at].empty()) {
      at = fusion_.consumers[at][0];
      const Kind kind = graph_[at].kind;
      if (fusion_.head[at] != Fusion::kNone || graph_[at].rank() != node.rank() ||
          (kind != Kind::gather && kind != Kind::map))
        break;
      if (layout_.placements[at].empty() ||
          element_count(graph_[at].shape) < kExpansion * element_count(node.shape))
        continue;
      return layout_in_order(node.shape, order_of(layout_.placements[at][0].view), 1);
    }
    return natural_layout(id, types_[id].preferred);
  }

  View dense_scratch(DType dtype, const Shape& shape) {
    return allocated({.shape = shape, .strides = row_major_strides(shape)}, dtype);
  }
  View dense_scratch(NodeId id) { return dense_scratch(graph_[id].dtype, graph_[id].shape); }

  bool suits_routine(NodeId id, const View& view) const {
    const DType dtype = graph_[id].dtype;
    return layout_.buffers[view.buffer].dtype == dtype && fitted(view, Need::dense, alignment(dtype));
  }

  // The first place of an assembled concat or a routine is filled by others, and a step copies it to the
  // rest.
  void place(NodeId id, View view) {
    if (is_empty(graph_[id])) return;
    auto& placements = layout_.placements[id];
    const bool routine = is_routine(graph_[id]);
    if (routine && placements.empty() && !suits_routine(id, view)) place(id, dense_scratch(id));
    if ((fusion_.assembled[id] || routine) && placements.empty()) {
      placements.push_back({std::move(view), fusion_.position[id] - 1, false});
    } else {
      const NodeId writer = fusion_.head[id] == Fusion::kNone ? id : fusion_.head[id];
      const bool narrow = size_of(layout_.buffers[view.buffer].dtype) < size_of(types_[id].least);
      placements.push_back({std::move(view), fusion_.position[writer], true, narrow});
    }
  }

  void place_ports() {
    for (int port = 0; port < std::ssize(graph_.inputs); ++port) {
      const NodeId id = graph_.inputs[port].node;
      layout_.placements[id].push_back(
          {dense_view(id, {.space = Space::input, .dtype = graph_[id].dtype, .port = port})});
    }
    for (int port = 0; port < std::ssize(graph_.outputs); ++port) {
      const NodeId id = graph_.outputs[port].node;
      place(id, dense_view(id, {.space = Space::output, .dtype = graph_[id].dtype, .port = port}));
    }
  }

  void place_concat(NodeId id) {
    const Node& node = graph_[id];
    if (layout_.placements[id].empty() && !adopt_place_of_view(id)) place(id, concat_layout(id));
    View part_view = layout_.placements[id][0].view;
    const int axis = node.as<Concat>().axis;
    for (const NodeId part : node.inputs) {
      part_view.shape = graph_[part].shape;
      place(part, part_view);
      part_view.offset += part_view.shape[axis] * part_view.strides[axis];
    }
  }

  void place_append(NodeId id) {
    const Node& node = graph_[id];
    View view = layout_.placements[id][0].view;
    const auto input = std::ranges::find(graph_.inputs, node.inputs[0], &Port::node) - graph_.inputs.begin();
    layout_.grown_outputs[input] = layout_.buffers[view.buffer].port;
    view.shape = graph_[node.inputs[1]].shape;
    layout_.appendages[node.inputs[1]].push_back({view, id});
  }

  // A concat that is only reshaped or permuted on its way to a fixed place is assembled right there.
  bool adopt_place_of_view(NodeId id) {
    Point point{loop_variables(graph_[id].shape), {}};
    NodeId at = id;
    for (int views = 0; layout_.placements[at].empty(); ++views) {
      if (fusion_.consumers[at].size() != 1 || views == kMostAdoptedViews) return false;
      at = fusion_.consumers[at][0];
      if (graph_[at].kind != Kind::reshape && graph_[at].kind != Kind::permute) return false;
      point = point_in_view(graph_, graph_[at], point);
    }
    Placement& fixed = layout_.placements[at][0];
    const auto view = as_view(fixed.view.buffer, fixed.view.offset_at(point.coordinates), graph_[id].shape);
    if (!view) return false;
    place(id, *view);
    fixed.written = false;
    fixed.ready = fusion_.position[id];
    return true;
  }

  View concat_layout(NodeId id) {
    for (const NodeId consumer : fusion_.consumers[id]) {
      const Node& anchor = graph_[consumer];
      if (!is_anchor(graph_, anchor) || anchor.inputs[0] != id) continue;
      // Every other reader takes its copy from this place.
      const DType dtype = type_for(anchor, 0);
      if (fusion_.consumers[id].size() == 1 || size_of(dtype) >= size_of(types_[id].least))
        return needed_layout(id, need_of(anchor, 0), dtype);
    }
    return allocated(natural_layout(id, types_[id].preferred), types_[id].preferred);
  }

  View needed_layout(NodeId id, Need need, DType dtype) {
    const Node& node = graph_[id];
    const int64_t multiple = need == Need::nothing || need == Need::dense ? 1 : alignment(dtype);
    return allocated(layout_in_order(node.shape, order_for(need, node.rank()), multiple), dtype);
  }

  // Attention's bias keeps its type, because masks hold numbers beyond float16. So do its survey and the
  // scales of packed weights.
  DType type_for(const Node& anchor, int operand) const {
    const DType dtype = graph_[anchor.inputs[operand]].dtype;
    return operand >= 3 || (operand == 2 && anchor.kind == Kind::matmul) ||
                   keeps_float32(graph_.origins, anchor.origins)
               ? dtype
               : operand_type(dtype, options_.precision);
  }

  void place_operands(NodeId id) {
    const Node& anchor = graph_[id];
    for (int operand = 0; operand < std::ssize(anchor.inputs); ++operand) {
      const View view =
          operand_view(anchor.inputs[operand], need_of(anchor, operand), type_for(anchor, operand));
      const bool is_over_keys = anchor.kind == Kind::attention && operand >= 3 && view.shape.size() == 4;
      layout_.operands[id].push_back(is_over_keys ? with_adjacent_keys(view) : view);
    }
  }

  // Attention reads a bias or mask along the keys, so a constant one that lies otherwise is put in order.
  View with_adjacent_keys(const View& view) {
    Buffer buffer = layout_.buffers[view.buffer];
    if (buffer.space != Space::constant || std::abs(view.strides.back()) <= 1) return view;
    Shape stored = view.shape;
    for (size_t axis = 0; axis < stored.size(); ++axis) {
      if (view.strides[axis] == 0) stored[axis] = 1;
    }
    buffer.data = buffer.data.gathered(stored, view.strides, view.offset);
    buffer.elements = buffer.data.size();
    layout_.buffers.push_back(std::move(buffer));
    const View dense{static_cast<BufferId>(layout_.buffers.size() - 1), 0, stored, row_major_strides(stored)};
    return {dense.buffer, 0, view.shape, with_unit_strides_cleared(dense).strides};
  }

  void place_routine(NodeId id) {
    const Node& node = graph_[id];
    if (layout_.placements[id].empty()) place(id, dense_scratch(id));
    const View result = layout_.placements[id][0].view;
    const auto* custom = std::get_if<Custom>(&node.attributes);
    const NodeId first =
        custom != nullptr ? calls_.try_emplace({custom->call.get(), node.inputs}, id).first->second : id;
    if (first == id) {
      for (const NodeId input : node.inputs) {
        layout_.operands[id].push_back(is_empty(graph_[input])
                                           ? dense_scratch(input)
                                           : operand_view(input, Need::dense, graph_[input].dtype));
      }
    }
    if (custom == nullptr) return layout_.results[id].push_back(result);
    // A call writes all of its results, so those that no node stands for get scratch memory.
    if (first == id) {
      for (const auto& [dtype, shape] : custom->call->result_types)
        layout_.results[id].push_back(dense_scratch(dtype, shape));
    }
    layout_.results[first][custom->result] = result;
  }

  std::optional<View> stepping_evenly(NodeId id, NodeId source, const View& view) const {
    if (id == source) return with_unit_strides_cleared(view);
    std::optional<View> below = stepping_evenly(graph_[id].inputs[0], source, view);
    return below ? view_through(graph_[id], std::move(*below)) : std::nullopt;
  }

  // The view of `id` that results if `source`, which lies below it through strided views, is at `view`.
  std::optional<View> seen_through(NodeId id, NodeId source, const View& view, Need need, DType dtype) const {
    if (auto seen = stepping_evenly(id, source, view))
      return fitted(std::move(*seen), need, alignment(dtype));
    // What one view cuts unevenly, the next may join again.
    std::vector<Index> coordinates = loop_variables(graph_[id].shape);
    for (NodeId at = id; at != source; at = graph_[at].inputs[0])
      coordinates = source_coordinates(graph_, graph_[at], coordinates);
    const auto seen = as_view(view.buffer, view.offset_at(coordinates), graph_[id].shape);
    return seen ? fitted(*seen, need, alignment(dtype)) : std::nullopt;
  }

  std::optional<View> existing_view(NodeId id, Need need, DType dtype) {
    for (NodeId at = id;; at = graph_[at].inputs[0]) {
      for (const Placement& placement : layout_.placements[at]) {
        if (layout_.buffers[placement.view.buffer].dtype != dtype) continue;
        if (auto view = seen_through(id, at, placement.view, need, dtype)) return view;
      }
      if (graph_[at].kind == Kind::constant)
        return seen_through(id, at, constant_view(at, dtype), need == Need::dense ? need : Need::nothing,
                            dtype);
      if (!is_strided_view(graph_[at].kind) || fusion_.head[at] == at) return std::nullopt;
    }
  }

  // Attention takes any strides between its matrices, so heads can share one.
  bool may_stay_broadcast(const Node& node, Need need) const {
    if (node.kind != Kind::broadcast) return false;
    const Shape& source = graph_[node.inputs[0]].shape;
    return need == Need::nothing ||
           (need == Need::rows && std::equal(source.end() - 2, source.end(), node.shape.end() - 2));
  }

  View operand_view(NodeId id, Need need, DType dtype) {
    if (auto view = existing_view(id, need, dtype)) return *view;
    NodeId source = id;
    while (fusion_.head[source] == Fusion::kNone && is_strided_view(graph_[source].kind))
      source = graph_[source].inputs[0];
    if (fusion_.head[source] != Fusion::kNone) {
      const NodeId home = home_of(source);
      const View layout = natural_layout(home, dtype);
      if (layout_.placements[home].empty() && seen_through(id, home, layout, need, dtype))
        place(home, allocated(layout, dtype));
      if (auto view = existing_view(id, need, dtype)) return *view;
    }
    if (may_stay_broadcast(graph_[id], need)) {
      operand_view(graph_[id].inputs[0], need, dtype);
    } else {
      place(id, needed_layout(id, need, dtype));
    }
    const auto view = existing_view(id, need, dtype);
    ensure(view.has_value(), "a layout made for an anchor meets its need");
    return *view;
  }

  bool is_member_view(NodeId id) const {
    return fusion_.head[id] != id && is_invertible_view(graph_[id].kind);
  }

  // Whether the group does something with this view other than leave it for readers.
  bool goes_its_own_way(NodeId view) const {
    if (!layout_.placements[view].empty() || !layout_.appendages[view].empty()) return true;
    const auto& consumers = fusion_.consumers[view];
    return std::any_of(consumers.begin(), consumers.end(), [&](NodeId consumer) {
      return fusion_.head[consumer] == fusion_.head[view] &&
             (!is_member_view(consumer) || goes_its_own_way(consumer));
    });
  }

  // Slices are stored one by one only if storing their source would write more than is read.
  bool is_stored_apart(NodeId slice) const {
    const NodeId source = graph_[slice].inputs[0];
    const auto& siblings = fusion_.consumers[source];
    if (!layout_.placements[source].empty() || is_read_by_regions(source)) return false;
    return siblings.size() == 1 || std::any_of(siblings.begin(), siblings.end(), [&](NodeId sibling) {
             return graph_[sibling].kind == Kind::slice && goes_its_own_way(sibling);
           });
  }

  // The member of its group to store so that `id` can be read.
  NodeId home_of(NodeId id) const {
    while (is_member_view(id) && layout_.placements[id].empty()) {
      if (graph_[id].kind == Kind::slice && is_stored_apart(id)) break;
      id = graph_[id].inputs[0];
    }
    return id;
  }

  bool is_read_by_regions(NodeId id) const {
    const auto& consumers = fusion_.consumers[id];
    return fusion_.head[id] != Fusion::kNone &&
           std::any_of(consumers.begin(), consumers.end(), [&](NodeId consumer) {
             return fusion_.head[consumer] != fusion_.head[id] && !is_anchor(graph_, graph_[consumer]) &&
                    !(samples_image(graph_, graph_[consumer]) && graph_[consumer].inputs[0] == id) &&
                    !is_routine(graph_[consumer]) && !fusion_.assembled[consumer] &&
                    !is_empty(graph_[consumer]);
           });
  }

  bool is_readable(NodeId id) const {
    const auto is_wide = [](const Placement& placement) { return !placement.narrow; };
    for (;; id = graph_[id].inputs[0]) {
      if (std::any_of(layout_.placements[id].begin(), layout_.placements[id].end(), is_wide)) return true;
      if (!is_member_view(id)) return false;
    }
  }

  const Graph& graph_;
  const Fusion& fusion_;
  const PlanOptions& options_;
  std::vector<Axes> orders_;
  std::vector<StorageType> types_;
  std::map<std::pair<NodeId, DType>, View> constants_;
  std::map<std::pair<const CustomCall*, std::vector<NodeId>>, NodeId> calls_;  // the first node of each
  Layout layout_;
};

}  // namespace

Layout lay_out(const Graph& graph, const Fusion& fusion, const PlanOptions& options,
               ConstantCache* constants) {
  return LayoutPlanner(graph, fusion, options, constants).run();
}

}  // namespace outpace
