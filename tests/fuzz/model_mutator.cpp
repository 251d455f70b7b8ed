// Mutates a model as a structure, so that the result gets past the reader to the operators and the planner.

#include <cmath>

#include "fuzz/targets.h"
#include "onnx/format/reader.h"
#include "onnx/format/writer.h"
#include "onnx/import/ops/table.h"

namespace outpace::fuzz {
namespace {

using onnx::ElementType;
using onnx::SourceGraph;
using onnx::StoredTensor;

constexpr int64_t kMostStoredElements = 512;

// Repeats or cuts the stored bytes to fill `shape`. A tensor that cannot take it stays as it is.
void refit(StoredTensor& stored, ElementType type, const Shape& shape) {
  double bound = 1;
  for (const int64_t extent : shape) bound *= static_cast<double>(std::max<int64_t>(extent, 1));
  if (bound > kMostStoredElements || std::ranges::any_of(shape, [](int64_t extent) { return extent < 0; }))
    return;
  const std::optional<DType> dtype = dtype_of(type);
  const Tensor old = dtype && dtype_of(stored.type) ? stored.data.converted(*dtype) : stored.data;
  const Tensor data = dtype ? Tensor::zeros(*dtype, shape)
                            : Tensor::zeros(DType::u8, {ceil_div(element_count(shape) * bits_of(type), 8)});
  for (int64_t i = 0; old.size() > 0 && i < data.byte_size(); ++i)
    data.bytes()[i] = old.bytes()[i % old.byte_size()];
  stored = {stored.name, type, shape, data};
}

void add_prefix(SourceGraph& graph, const std::string& prefix) {
  const auto rename = [&](std::string& name) { name.insert(0, name.empty() ? "" : prefix); };
  for (StoredTensor& tensor : graph.initializers) rename(tensor.name);
  for (onnx::ValueInfo& input : graph.inputs) rename(input.name);
  for (onnx::ValueInfo& output : graph.outputs) rename(output.name);
  for (onnx::SourceNode& node : graph.nodes) {
    std::ranges::for_each(node.inputs, rename);
    std::ranges::for_each(node.outputs, rename);
    for (auto& [name, attribute] : node.attributes) {
      auto* subgraph = std::get_if<onnx::Subgraph>(&attribute);
      if (subgraph == nullptr) continue;
      SourceGraph inner = **subgraph;
      add_prefix(inner, prefix);
      *subgraph = std::make_shared<const SourceGraph>(std::move(inner));
    }
  }
}

class ModelMutator {
 public:
  explicit ModelMutator(Choices& choose) : choose_(choose) {}

  void mutate(onnx::Source& source) {
    if (choose_.one_in(24)) {
      source.opsets[""] = static_cast<int64_t>(choose_.below(onnx::kNewestOpset + 2));
    } else if (!source.functions.empty() && choose_.one_in(2)) {
      mutate(choose_.among(source.functions).body);
    } else {
      mutate(source.graph);
    }
  }

  // Feeds an output of `first` to an input of `second`, which brings operators together for the rewrites.
  void chain(SourceGraph& first, SourceGraph second) {
    if (first.outputs.empty() || second.inputs.empty()) return;
    add_prefix(second, std::string(1, static_cast<char>('A' + choose_.below(26))));
    const auto fed = second.inputs.begin() + choose_.below(second.inputs.size());
    first.nodes.push_back({"Identity", {choose_.among(first.outputs).name}, {fed->name}});
    second.inputs.erase(fed);
    if (!choose_.one_in(4)) first.outputs.clear();
    std::ranges::move(second.nodes, std::back_inserter(first.nodes));
    std::ranges::move(second.initializers, std::back_inserter(first.initializers));
    std::ranges::move(second.inputs, std::back_inserter(first.inputs));
    std::ranges::move(second.outputs, std::back_inserter(first.outputs));
  }

 private:
  // Numbers are small or huge. Those between are valid, and only slow.
  int64_t integer_near(int64_t value) {
    static constexpr int64_t kHuge[] = {INT32_MAX,        int64_t{1} << 31, (int64_t{1} << 32) + 1,
                                        int64_t{1} << 40, int64_t{1} << 58, int64_t{1} << 62,
                                        INT64_MAX};
    if (choose_.one_in(8)) return choose_.one_in(3) ? ~choose_.among(kHuge) : choose_.among(kHuge);
    if (choose_.one_in(5)) return 0;
    if (choose_.one_in(3)) return static_cast<int64_t>(static_cast<uint64_t>(value) + choose_.below(5) - 2);
    return static_cast<int64_t>(choose_.below(choose_.one_in(6) ? 40 : 12)) - 3;
  }

  float real() {
    static constexpr float kEdges[] = {0,      0.5F, 1,     2,     1e-3F,    1e-30F,
                                       1e-45F, 3e9F, 1e19F, 3e38F, INFINITY, NAN};
    const float size = choose_.one_in(3) ? static_cast<float>(choose_.below(32)) / 8 : choose_.among(kEdges);
    return choose_.one_in(3) ? -size : size;
  }

  ElementType element_type() {
    return static_cast<ElementType>(choose_.below(static_cast<size_t>(ElementType::i2) + 2));
  }

  void mutate(int64_t& value) { value = integer_near(value); }
  void mutate(float& value) { value = real(); }
  void mutate(std::string& text) { text = choose_.bytes_near(text); }
  void mutate(Shape& values) {
    choose_.edit(values, integer_near(values.empty() ? 0 : choose_.among(values)));
  }
  void mutate(std::vector<float>& values) { choose_.edit(values, real()); }
  void mutate(onnx::AttributeReference& reference) { mutate(reference.name); }
  void mutate(onnx::OpaqueAttribute& /*attribute*/) {}

  void mutate(std::vector<std::string>& texts) {
    choose_.edit(texts, choose_.bytes_near(texts.empty() ? "" : choose_.among(texts)));
  }

  void mutate(onnx::Subgraph& subgraph) {
    SourceGraph graph = *subgraph;
    mutate(graph);
    subgraph = std::make_shared<const SourceGraph>(std::move(graph));
  }

  void mutate(StoredTensor& stored) {
    Shape shape = stored.shape;
    const size_t kind = choose_.below(6);
    if (kind <= 1) mutate(shape);
    refit(stored, kind == 2 ? element_type() : stored.type, shape);
    if (kind <= 2 || stored.data.size() == 0) return;
    Tensor& data = stored.data =
        stored.data.gathered({stored.data.size()}, {1}, 0).reshaped(stored.data.shape());
    const auto index = static_cast<int64_t>(choose_.below(data.size()));
    data.set(index, {.real = real(), .integer = integer_near(data.get(index).integer)});
  }

  void mutate(onnx::ValueInfo& port) {
    if (!port.dims || choose_.one_in(5)) {
      port.type = element_type();
    } else {
      choose_.edit(*port.dims, choose_.one_in(16) ? onnx::Dim("open") : onnx::Dim(integer_near(2)));
    }
  }

  void mutate_attribute(onnx::AttributeMap& attributes) {
    auto& [name, value] = choose_.among(attributes);
    if (choose_.one_in(12)) {
      attributes.erase(std::string(name));
    } else {
      std::visit([&](auto& held) { mutate(held); }, value);
    }
  }

  void mutate_wiring(onnx::SourceNode& node, const std::string& name) {
    switch (choose_.below(6)) {
      case 0: {
        const auto& [domain, table] =
            choose_.one_in(4) ? choose_.among(onnx::op_tables()) : *onnx::op_tables().begin();
        node.domain = domain;
        node.op_type = choose_.among(table).first;
        break;
      }
      case 1: choose_.edit(node.outputs, name.empty() ? "" : name + "'"); break;
      default: choose_.edit(node.inputs, name);
    }
  }

  std::string name_in(const SourceGraph& graph) {
    std::vector<std::string> names = {""};
    for (const onnx::ValueInfo& input : graph.inputs) names.push_back(input.name);
    for (const StoredTensor& tensor : graph.initializers) names.push_back(tensor.name);
    for (const onnx::SourceNode& node : graph.nodes)
      std::ranges::copy(node.outputs, std::back_inserter(names));
    return choose_.among(names);
  }

  // Changing an extent or a type wherever it occurs tends to keep the model valid.
  void replace_extent(SourceGraph& graph) {
    const std::vector<onnx::Dim> dims = choose_.among(graph.inputs).dims.value_or(std::vector<onnx::Dim>());
    if (dims.empty()) return;
    const int64_t from = choose_.among(dims).extent, to = integer_near(from);
    for (onnx::ValueInfo& input : graph.inputs) {
      if (input.dims) std::ranges::replace(*input.dims, onnx::Dim(from), onnx::Dim(to));
    }
    for (StoredTensor& tensor : graph.initializers) {
      Shape shape = tensor.shape;
      std::ranges::replace(shape, from, to);
      if (tensor.type != ElementType::i64) refit(tensor, tensor.type, shape);
    }
  }

  void replace_type(SourceGraph& graph) {
    const ElementType from = choose_.among(graph.inputs).type, to = element_type();
    for (onnx::ValueInfo& input : graph.inputs) {
      if (input.type == from) input.type = to;
    }
    for (StoredTensor& tensor : graph.initializers) {
      if (tensor.type == from) refit(tensor, to, tensor.shape);
    }
  }

  // What was computed at run time is then folded.
  void freeze_input(SourceGraph& graph) {
    const onnx::ValueInfo& input = choose_.among(graph.inputs);
    StoredTensor stored = StoredTensor::of(input.name, Tensor::of(DType::f32, {3}, {1, real(), 2}));
    Shape shape;
    for (const onnx::Dim& dim : input.dims.value_or(std::vector<onnx::Dim>())) shape.push_back(dim.extent);
    refit(stored, input.type, shape);
    graph.initializers.push_back(std::move(stored));
  }

  // What was known then needs a cut.
  void thaw_initializer(SourceGraph& graph) {
    const auto stored = graph.initializers.begin() + choose_.below(graph.initializers.size());
    graph.inputs.push_back(
        {stored->name, stored->type, std::vector<onnx::Dim>(stored->shape.begin(), stored->shape.end())});
    graph.initializers.erase(stored);
  }

  void mutate(SourceGraph& graph) {
    onnx::SourceNode* node = graph.nodes.empty() ? nullptr : &choose_.among(graph.nodes);
    const bool has_inputs = !graph.inputs.empty(), has_initializers = !graph.initializers.empty();
    if (node != nullptr && !node->attributes.empty() && choose_.one_in(3))
      return mutate_attribute(node->attributes);
    if (has_initializers && choose_.one_in(3)) return mutate(choose_.among(graph.initializers));
    if (has_initializers && choose_.one_in(10)) return thaw_initializer(graph);
    if (has_inputs && choose_.one_in(3)) return mutate(choose_.among(graph.inputs));
    if (has_inputs && choose_.one_in(3)) return replace_extent(graph);
    if (has_inputs && choose_.one_in(5)) return replace_type(graph);
    if (has_inputs && choose_.one_in(5)) return freeze_input(graph);
    if (node != nullptr && !choose_.one_in(6)) return mutate_wiring(*node, name_in(graph));
    choose_.edit(choose_.one_in(3) ? graph.inputs : graph.outputs, {name_in(graph), ElementType::f32});
  }

  Choices& choose_;
};

std::optional<onnx::Source> source_of(std::string_view input) {
  std::optional<onnx::Source> source;
  outcome_of([&] { source = onnx::read_model(Bytes::from(std::string(input)), ""); });
  return source;
}

}  // namespace

std::string mutate_model(std::string_view input, std::string_view other, Choices& choose) {
  std::optional<onnx::Source> source = source_of(input);
  if (!source || choose.one_in(10)) return choose.bytes_near(input);
  const std::optional<onnx::Source> second = choose.one_in(4) ? source_of(other) : std::nullopt;
  if (second) {
    ModelMutator(choose).chain(source->graph, second->graph);
  } else {
    ModelMutator(choose).mutate(*source);
  }
  std::string mutated(input);
  outcome_of([&] { mutated = onnx::serialize_model(*source); });
  return mutated;
}

}  // namespace outpace::fuzz
