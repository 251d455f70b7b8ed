#include "engine/bucketing.h"

#include <set>

#include "base/error.h"
namespace outpace {
namespace {

using onnx::Ladder;

// Attention reads no more of a cache than is live.
constexpr Ladder kCaches = {256, 1};
// The CPU skips the padding of the outermost axis that varies, but often computes that of the others.
constexpr Ladder kCpuOutermost = {32, 1, 512}, kCpuBatches = {4, 1}, kCpuInner = {4, 8};
// A GPU computes all padding, and hardly notices a few more rows.
constexpr Ladder kGpuLoneAxis = {64, 4}, kGpuBatches = {1, 4}, kGpuInner = {32, 4}, kGpuCounts = {64, 2};

// A recurrent layer that is unrolled takes a step for each position of its padding too.
constexpr Ladder kRecurrent = {2, 8};

// Either device writes so many elements in about a millisecond.
constexpr int64_t kCpuBlindWork = 1 << 20, kGpuBlindWork = 1 << 29;

// `before` is the number of rows on the axes before this one that vary or are the batch.
Ladder ladder_for(DeviceKind device, const Shape& shape, size_t axis, int64_t before, Declared declared) {
  const bool is_batch = axis == 0 && shape.size() > 1;
  if (device == DeviceKind::cpu) return is_batch ? kCpuBatches : (before == 1 ? kCpuOutermost : kCpuInner);
  Ladder ladder = is_batch ? kGpuBatches : (before == 1 && shape.size() < 4 ? kGpuLoneAxis : kGpuInner);
  if (declared == Declared::in_range) ladder.per_octave *= 2;
  return ladder;
}

// The inputs that a node extends into outputs of its graph, each with the axis that grows.
std::vector<std::pair<size_t, int64_t>> grown_inputs(const onnx::SourceNode& node,
                                                     const std::set<std::string>& shown) {
  constexpr int64_t kTime = 2;
  if (node.op_type == "GroupQueryAttention") return {{3, kTime}, {4, kTime}};
  if (node.op_type == "MultiHeadAttention") return {{6, kTime}, {7, kTime}};
  if (node.op_type == "Attention" && node.domain.empty()) return {{4, kTime}, {5, kTime}};
  const auto axis = node.attributes.find("axis");
  if (node.op_type != "Concat" || node.outputs.empty() || axis == node.attributes.end() ||
      !std::holds_alternative<int64_t>(axis->second) || !shown.contains(node.outputs[0]))
    return {};
  return {{0, std::get<int64_t>(axis->second)}};
}

// A graph's outputs, and the tensors that are stacked into them.
std::set<std::string> shown_tensors(const onnx::SourceGraph& graph) {
  std::set<std::string> shown;
  for (const onnx::ValueInfo& output : graph.outputs) shown.insert(output.name);
  std::set<std::string> stacked;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const onnx::SourceNode& node = graph.nodes[index];
    if (node.outputs.empty() || node.inputs.empty()) continue;
    if (node.op_type == "Concat" && shown.contains(node.outputs[0]))
      stacked.insert(node.inputs.begin(), node.inputs.end());
    if (node.op_type == "Unsqueeze" && stacked.contains(node.outputs[0])) shown.insert(node.inputs[0]);
  }
  return shown;
}

constexpr int64_t kRoundSize = 32;
// A run on a larger input takes so long that padding would cost more than planning.
constexpr int64_t kMostPaddedElements = int64_t{1} << 24;

}  // namespace

Bucketing::Bucketing(const onnx::Source& source, const Signature& signature)
    : signature_(signature), grown_axes_(signature.inputs().size()) {
  survey(source.graph);
}

void Bucketing::survey(const onnx::SourceGraph& graph) {
  const std::set<std::string> shown = shown_tensors(graph);
  std::map<std::string, const onnx::ValueInfo*> wholes;  // of the tensors that are a part of an input
  for (const onnx::ValueInfo& input : signature_.inputs()) wholes.emplace(input.name, &input);
  for (const onnx::SourceNode& node : graph.nodes) {
    const auto whole = node.inputs.empty() ? wholes.end() : wholes.find(node.inputs[0]);
    if (whole != wholes.end() &&
        (node.op_type == "Gather" || node.op_type == "Split" || node.op_type == "Squeeze")) {
      for (const std::string& part : node.outputs) wholes.emplace(part, whole->second);
    }
    if (const auto units = node.attributes.find("hidden_size");
        units != node.attributes.end() && std::holds_alternative<int64_t>(units->second))
      widest_recurrence_ = std::max(widest_recurrence_, std::get<int64_t>(units->second));
    has_counts_ = has_counts_ || node.op_type == "NonZero" || node.op_type == "NonMaxSuppression" ||
                  node.op_type == "Compress";
    for (const auto& [index, axis] : grown_inputs(node, shown)) {
      const auto grown = index < node.inputs.size() ? wholes.find(node.inputs[index]) : wholes.end();
      if (grown == wholes.end()) continue;
      // Keys and values that are stacked in one input have their positions on its last axis but one.
      constexpr int64_t kStackedTime = -2;
      const onnx::ValueInfo& input = *grown->second;
      std::optional<int64_t>& grown_axis = grown_axes_[&input - signature_.inputs().data()];
      if (grown_axis) continue;
      if (input.name == grown->first) {
        grown_axis = axis;
      } else if (input.dims && input.dims->size() > 4 && !input.dims->end()[kStackedTime].is_fixed()) {
        grown_axis = kStackedTime;
      }
    }
    for (const auto& [name, attribute] : node.attributes) {
      if (const auto* branch = std::get_if<onnx::Subgraph>(&attribute)) survey(**branch);
    }
  }
}

int64_t Bucketing::cached_length(const std::vector<Shape>& shapes) const {
  for (const size_t input : signature_.positions_by_name()) {
    if (!grown_axes_[input]) continue;
    const Shape& shape = shapes[input];
    const int64_t axis = *grown_axes_[input] + (*grown_axes_[input] < 0 ? std::ssize(shape) : 0);
    return axis >= 0 && axis < std::ssize(shape) ? shape[axis] : 0;
  }
  return 0;
}

bool Bucketing::is_cache(size_t input, size_t axis, size_t rank) const {
  const std::optional<int64_t>& grown = grown_axes_[input];
  return grown && (*grown == axis || *grown + rank == axis);
}

std::optional<PaddedCall> Bucketing::call_for(const InputShapes& shapes, DeviceKind device,
                                              Declared declared) const {
  if (shapes.size() != signature_.inputs().size()) return std::nullopt;
  PaddedCall call = unpadded_call(shapes, device);
  const int64_t cached = cached_length(call.padding.extents);
  std::vector<std::string_view> names;  // of the symbols
  int64_t elements = 0;
  bool is_round = declared == Declared::not_at_all;
  for (const onnx::ValueInfo& input : signature_.inputs()) {
    const size_t position = &input - signature_.inputs().data();
    Shape& extents = call.padding.extents[position];
    elements = std::max(elements, element_count(extents));
    int padded_axes = 0;
    int64_t before = extents.size() > 1 ? extents[0] : 1;
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      if (input.dims && (*input.dims)[axis].is_fixed()) continue;
      const int64_t size = extents[axis];
      // A mask over the cache and the new positions is at least as long as the cache.
      const bool spans_cache = axis > 0 && cached > 1 && size >= cached &&
                               (is_cache(position, axis, extents.size()) || size > cached);
      onnx::Bucket bucket =
          (spans_cache ? kCaches
                       : (unrolls_ ? kRecurrent : ladder_for(device, extents, axis, before, declared)))
              .bucket_of(size);
      bucket.is_firm = is_cache(position, axis, extents.size());
      if (axis > 0) before *= size;
      if (bucket.lowest == bucket.highest) continue;
      if (++padded_axes > onnx::kMostPaddedAxes) return std::nullopt;
      is_round = is_round && !spans_cache && size == bucket.highest && size % kRoundSize == 0;
      // Axes of one name and size are one symbol.
      const std::string_view name = input.dims ? (*input.dims)[axis].symbol : std::string_view();
      size_t symbol = 0;
      while (symbol < names.size() && (name.empty() || names[symbol] != name || call.symbols[symbol] != size))
        ++symbol;
      if (symbol == names.size()) {
        names.push_back(name);
        call.symbols.push_back(size);
        call.padding.symbols.push_back(bucket);
      }
      extents[axis] = ~static_cast<int64_t>(symbol);
    }
  }
  if (elements > kMostPaddedElements) return std::nullopt;
  // Round sizes are what people choose when they use just one, so the inputs get no padding.
  return is_round ? unpadded_call(shapes, device) : call;
}

PaddedCall Bucketing::unpadded_call(const InputShapes& shapes, DeviceKind device) const {
  const bool is_cpu = device == DeviceKind::cpu;
  PaddedCall call{{.ladder = unrolls_ ? kRecurrent : (is_cpu ? kCpuOutermost : kGpuCounts),
                   .most_blind_work = is_cpu ? kCpuBlindWork : kGpuBlindWork,
                   .tells_outputs = is_cpu}};
  ensure(shapes.size() == signature_.inputs().size(), "a padded call has a shape for each input");
  call.padding.extents.resize(shapes.size());
  auto entry = shapes.begin();
  for (const size_t position : signature_.positions_by_name())
    call.padding.extents[position] = (entry++)->second;
  return call;
}

InputShapes Bucketing::capacities_of(const onnx::Padding& padding) const {
  InputShapes shapes;
  for (size_t index = 0; index < padding.extents.size(); ++index) {
    for (int64_t& extent : shapes[signature_.input_names()[index]] = padding.extents[index]) {
      if (extent < 0) extent = padding.symbols[~extent].highest;
    }
  }
  return shapes;
}

}  // namespace outpace
