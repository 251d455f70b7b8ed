#include "simplify/facts.h"

#include <algorithm>

#include "base/model_limits.h"
#include "base/ranges.h"
#include "onnx/import/importer.h"
#include "reference/evaluator.h"
#include "reference/work.h"
#include "simplify/node_traits.h"

namespace outpace::onnx::simplify {
namespace {

constexpr int64_t kMostEntries = 32;
constexpr int64_t kLargestGrownConstant = 1 << 20;  // bytes

const Fact& operand_fact(const SourceNode& node, const Inference::Inputs& inputs, size_t index) {
  static const Fact nothing;
  const auto found = inputs.find(input_name(node, index));
  return found == inputs.end() ? nothing : *found->second;
}

bool is_number(const Dim& entry) { return entry.symbol.empty(); }

bool may_have_entries(const Fact& fact) {
  const std::optional<Shape> shape = fact.shape();
  return (fact.type == ElementType::i64 || fact.type == ElementType::i32) && shape && shape->size() <= 1 &&
         element_count(*shape) <= kMostEntries;
}

// Quantized weights stay as they are, since runtimes look for the pattern, and so do large fills.
bool should_fold(const SourceNode& node, const Graph& graph) {
  if (node.op_type == "QuantizeLinear" || node.op_type == "DequantizeLinear") return false;  // in any domain
  if (node.domain == "ai.outpace" && node.op_type == "After") return false;  // it keeps assertions alive
  if (std::ranges::any_of(graph.origins, [](const Origin& origin) { return is_random({origin.op_type}); }))
    return false;
  const auto is_input = [&](NodeId id) { return graph[id].kind == Kind::input; };
  double read = 0, written = 0;
  for (const Node& part : graph.nodes) {
    if (std::ranges::any_of(part.inputs, is_input)) return false;
    if (part.kind == Kind::constant) read += static_cast<double>(part.as<Tensor>().byte_size());
  }
  for (const Port& port : graph.outputs) {
    if (is_input(port.node)) return false;
    written += static_cast<double>(element_count(graph[port.node].shape)) * size_of(graph[port.node].dtype);
  }
  return written <= std::max<double>(read, kLargestGrownConstant);
}

bool keeps_aspect_ratio(const SourceNode& node) {
  return attribute_or<std::string>(node, "keep_aspect_ratio_policy", "stretch") != "stretch";
}

// Operators whose result extents are constants, copies, or grow with their inputs' extents.
bool is_smooth_in_extents(const SourceNode& node) {
  if (keeps_aspect_ratio(node)) return false;
  if (is_op(&node, {"Squeeze"})) return node.attributes.contains("axes") || !input_name(node, 1).empty();
  return is_reduction(node) ||
         is_op(&node, {"ArgMax",        "ArgMin",  "AveragePool", "Conv",      "ConvTranspose",
                       "DepthToSpace",  "Flatten", "Gather",      "Gemm",      "GlobalAveragePool",
                       "GlobalMaxPool", "MaxPool", "Pad",         "Resize",    "Slice",
                       "SpaceToDepth",  "Split",   "Tile",        "Transpose", "Unsqueeze"});
}

// Where a clamp or a long stride can hide that a result's extent depends on an input's.
bool may_hide_dependence(const SourceNode& node, const Inference::Inputs& inputs, int axis,
                         const Dim& result) {
  if (node.op_type != "Slice") {
    return result.is_fixed() &&
           (node.attributes.contains("strides") || (node.op_type == "Resize" && input_name(node, 3).empty()));
  }
  const Shape axes = operand_fact(node, inputs, 3).integers().value_or(attribute_or(node, "axes", Shape{}));
  const int rank = operand_fact(node, inputs, 0).rank();
  return axes.empty() || std::ranges::any_of(axes, [&](int64_t at) { return axis_within(at, rank) == axis; });
}

std::optional<Dims> extents_listed_by(const SourceNode& node, const Fact& data) {
  if (!data.dims) return std::nullopt;
  const auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + data.rank() : axis, 0, data.rank());
  };
  const int64_t first = bound(integer_or(node, "start", 0));
  const int64_t end = std::max(first, bound(integer_or(node, "end", data.rank())));
  return Dims(data.dims->begin() + first, data.dims->begin() + end);
}

ElementType type_by_rule(const SourceNode& node, const Inference::Inputs& inputs) {
  if (node.op_type == "Cast") return static_cast<ElementType>(integer_or(node, "to", 0));
  if (node.op_type == "Shape") return ElementType::i64;
  if (node.op_type == "ConstantOfShape") {
    return attribute_or(node, "value", StoredTensor{.type = ElementType::f32}).type;
  }
  if (is_op(&node, {"Equal", "Greater", "GreaterOrEqual", "IsInf", "IsNaN", "Less", "LessOrEqual"})) {
    return ElementType::boolean;
  }
  return operand_fact(node, inputs, node.op_type == "Where" ? 1 : 0).type;
}

// Gives a short integer vector its entries, and makes it a constant if they are all numbers.
void attach_entries(Fact& fact, std::optional<Dims> entries) {
  if (fact.stored || !may_have_entries(fact)) return;
  const int64_t count = element_count(*fact.shape());
  fact.entries = entries && entries->size() == count ? *entries : Dims(count, kUnknownEntry);
  if (!std::ranges::all_of(*fact.entries, is_number)) return;
  const Shape numbers = transformed(*fact.entries, &Dim::extent);
  fact = Fact::of(
      StoredTensor::of("", Tensor::of_integers(*fact.shape(), numbers).converted(*dtype_of(fact.type))));
}

}  // namespace

Fact Fact::of(StoredTensor constant) {
  Fact fact{constant.type, Dims(constant.shape.begin(), constant.shape.end())};
  fact.stored = std::move(constant);
  return fact;
}

const Tensor* Fact::constant() const { return stored && dtype_of(type) ? &stored->data : nullptr; }

std::optional<Shape> Fact::shape() const {
  if (!dims || !std::ranges::all_of(*dims, &Dim::is_fixed)) return std::nullopt;
  return transformed(*dims, &Dim::extent);
}

std::optional<Shape> Fact::integers() const {
  if (constant() == nullptr || !is_signed_integer(constant()->dtype())) return std::nullopt;
  return constant()->integers();
}

std::optional<Dims> Fact::all_entries() const {
  if (!stored || !may_have_entries(*this)) return entries;
  const Shape numbers = *integers();
  return Dims(numbers.begin(), numbers.end());
}

Inference::Inference(const Source& source) : alone_{.opsets = source.opsets, .functions = source.functions} {
  for (const ValueInfo& info : source.graph.value_infos) value_infos_[info.name] = info;
}

Dim Inference::new_symbol(const std::string& declared_name) {
  return fmt::format("{}:{}", symbol_count_++, declared_name).c_str();
}

Fact Inference::declared(const ValueInfo& info) {
  Fact fact{info.type, info.dims};
  for (int axis = 0; axis < fact.rank(); ++axis) {
    Dim& dim = (*fact.dims)[axis];
    dim = dim.is_fixed() ? Dim(dim.extent) : new_symbol(dim.symbol);
  }
  return fact;
}

ValueInfo Inference::declaration(const std::string& name, const Fact& fact) {
  ValueInfo info{name, fact.type, fact.dims};
  for (int axis = 0; axis < fact.rank(); ++axis) {
    std::string& symbol = (*info.dims)[axis].symbol;
    symbol.erase(0, symbol.find(':') + 1);
  }
  return info;
}

std::vector<Fact> Inference::results_of(const SourceNode& node, const Inputs& inputs) {
  std::optional<std::vector<Fact>> imported = import_alone(node, inputs, {});
  if (!imported && is_smooth_in_extents(node)) imported = import_at_two_sizes(node, inputs);
  std::vector<Fact> results = imported.value_or(std::vector<Fact>(node.outputs.size()));
  if (!imported && node.domain.empty()) results[0] = first_result_by_rule(node, inputs);

  // A file's own notes on shapes go stale when its inputs are edited, so they only serve unknown operators.
  const bool inputs_are_fixed =
      std::ranges::all_of(inputs, [](const auto& input) { return input.second->shape().has_value(); });
  for (size_t index = 0; index < results.size() && !imported && !node.domain.empty(); ++index) {
    const auto noted = value_infos_.find(node.outputs[index]);
    if (noted == value_infos_.end()) continue;
    ValueInfo info = noted->second;
    if (info.dims && !inputs_are_fixed) info.dims = Dims(info.dims->size());
    results[index] = declared(info);
  }
  if (!results[0].stored && may_have_entries(results[0])) {
    attach_entries(results[0], is_op(&node, {"Shape"})
                                   ? extents_listed_by(node, operand_fact(node, inputs, 0))
                                   : moved_entries(node, inputs));
  }
  return results;
}

// Nothing, if an input is not known well enough or the importer refuses the node.
std::optional<std::vector<Fact>> Inference::import_alone(const SourceNode& node, const Inputs& inputs,
                                                         const Extents& extents) {
  SourceGraph& graph = alone_.graph = {};
  for (const auto& [name, fact] : inputs) {
    if (fact->stored) {
      graph.initializers.emplace_back(*fact->stored).name = name;
      continue;
    }
    if (!fact->dims || !dtype_of(fact->type)) return std::nullopt;
    for (Dim& dim : *graph.inputs.emplace_back(ValueInfo{name, fact->type, fact->dims}).dims) {
      if (!dim.is_fixed() && extents.empty()) return std::nullopt;
      if (!dim.is_fixed()) dim = extents.at(dim.symbol);
    }
  }
  graph.nodes = {node};
  for (const std::string& name : node.outputs) {
    if (!name.empty()) graph.outputs.push_back({name});
  }
  Graph imported;
  try {
    imported = import_model(alone_, {});
  } catch (const BeyondLimit&) {
    if (extents.empty()) throw;  // or else the made-up extents may be to blame
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
  imported.inputs.clear();
  const bool folds = extents.empty() && should_fold(node, imported);
  if (folds) require_foldable(imported);
  const std::vector<Tensor> values = folds ? evaluate(imported, {}) : std::vector<Tensor>();
  std::vector<Fact> results(node.outputs.size());
  for (size_t index = 0, port = 0; index < results.size(); ++index) {
    if (node.outputs[index].empty()) continue;
    const Node& result = imported[imported.outputs[port].node];
    results[index] =
        folds ? Fact::of(StoredTensor::of("", values[port]))
              : Fact{element_type_of(result.dtype), Dims(result.shape.begin(), result.shape.end())};
    ++port;
  }
  return results;
}

// An extent that is the same at both sizes is fixed, and one that follows a symbol at both is that symbol.
std::optional<std::vector<Fact>> Inference::import_at_two_sizes(const SourceNode& node,
                                                                const Inputs& inputs) {
  Extents small, large;
  for (const auto& [name, fact] : inputs) {
    for (const Dim& dim : fact->dims.value_or(Dims{})) {
      const auto order = static_cast<int64_t>(small.size());
      if (dim.is_fixed() || !small.emplace(dim.symbol, 48 * (order + 2)).second) continue;
      large[dim.symbol] = 240 * (order * order + 3);
    }
  }
  if (small.empty()) return std::nullopt;
  std::optional<std::vector<Fact>> results = import_alone(node, inputs, small);
  const std::optional<std::vector<Fact>> others = import_alone(node, inputs, large);
  if (!results || !others) return std::nullopt;
  const Dims data = operand_fact(node, inputs, 0).dims.value_or(Dims{});
  for (size_t index = 0; index < results->size(); ++index) {
    for (int axis = 0; axis < (*results)[index].rank(); ++axis) {
      Dim& dim = (*(*results)[index].dims)[axis];
      const int64_t first = dim.extent, second = (*others)[index].dims->at(axis).extent;
      const auto followed = std::ranges::find_if(
          small, [&](const auto& entry) { return entry.second == first && large[entry.first] == second; });
      if (first != second) dim = followed != small.end() ? Dim(followed->first.c_str()) : new_symbol();
      if (axis < data.size() && !data[axis].is_fixed() && may_hide_dependence(node, inputs, axis, dim)) {
        dim = new_symbol();
      }
    }
  }
  return results;
}

// Runs an operator that only moves elements on their positions in a list of all entries.
std::optional<Dims> Inference::moved_entries(const SourceNode& node, const Inputs& inputs) {
  if (is_op(&node, {"Cast"})) {
    std::optional<Dims> entries = operand_fact(node, inputs, 0).entries;
    const auto fits = [](const Dim& entry) { return entry.extent == static_cast<int32_t>(entry.extent); };
    return entries && std::ranges::all_of(*entries, fits) ? entries : std::nullopt;
  }
  if (!only_reshapes(&node) && !is_op(&node, {"Concat", "Gather", "Slice"})) return std::nullopt;
  Dims all;
  SourceNode renamed = node;
  Inputs on_positions = inputs;
  std::vector<Fact> positions(node.op_type == "Concat" ? node.inputs.size() : 1);
  for (size_t index = 0; index < positions.size(); ++index) {
    const Fact& operand = operand_fact(node, inputs, index);
    const std::optional<Dims> entries = operand.all_entries();
    if (!entries) return std::nullopt;
    Shape numbers;
    for (const Dim& entry : *entries) {
      numbers.push_back(static_cast<int64_t>(all.size()));
      all.push_back(entry);
    }
    positions[index] = Fact::of(StoredTensor::of("", Tensor::of_integers(*operand.shape(), numbers)));
    renamed.inputs[index] += fmt::format(" positions {}", index);
    on_positions[renamed.inputs[index]] = &positions[index];
  }
  const std::optional<std::vector<Fact>> moved = import_alone(renamed, on_positions, {});
  const std::optional<Shape> chosen = moved ? moved->front().integers() : std::nullopt;
  if (!chosen) return std::nullopt;
  return transformed(*chosen, [&](int64_t position) { return all.at(position); });
}

Fact Inference::first_result_by_rule(const SourceNode& node, const Inputs& inputs) {
  std::optional<Dims> dims = dims_by_rule(node, inputs);
  if (!dims && !is_elementwise(node)) return {};
  return {type_by_rule(node, inputs), std::move(dims)};
}

std::optional<Dims> Inference::dims_by_rule(const SourceNode& node, const Inputs& inputs) {
  const Fact &data = operand_fact(node, inputs, 0), &second = operand_fact(node, inputs, 1);
  if (is_elementwise(node)) {
    std::optional<Dims> dims = Dims{};
    for (const auto& [name, fact] : inputs) dims = broadcast_dims(dims, fact->dims);
    return dims;
  }
  if (node.op_type == "Concat") return joined_dims(node, inputs);
  if (node.op_type == "Range") return Dims{new_symbol()};
  if (node.op_type == "ConstantOfShape" && data.all_entries()) return as_extents(*data.all_entries());
  if (const std::optional<Dims> entries = second.all_entries()) {
    if (node.op_type == "Reshape") return reshaped_dims(node, data, *entries);
    if (node.op_type == "Expand") return broadcast_dims(data.dims, as_extents(*entries));
  }
  if (!data.dims) return std::nullopt;
  if (node.op_type == "Shape") return Dims{static_cast<int64_t>(extents_listed_by(node, data)->size())};
  if (node.op_type == "MatMul" && data.rank() >= 2 && second.rank() >= 2) {
    std::optional<Dims> dims = broadcast_dims(Dims(data.dims->begin(), data.dims->end() - 2),
                                              Dims(second.dims->begin(), second.dims->end() - 2));
    dims->insert(dims->end(), {data.dims->end()[-2], second.dims->back()});
    return dims;
  }
  if (is_op(&node, {"BatchNormalization", "CumSum", "Dropout", "GroupNormalization", "InstanceNormalization",
                    "LayerNormalization", "LogSoftmax", "Softmax", "Trilu"})) {
    return data.dims;
  }
  if (const std::optional<Dims> sizes = operand_fact(node, inputs, 3).all_entries();
      node.op_type == "Resize" && sizes && !node.attributes.contains("axes") && !keeps_aspect_ratio(node)) {
    return as_extents(*sizes);
  }
  if (is_op(&node, {"AveragePool", "Conv", "ConvTranspose", "MaxPool", "Pad", "Resize", "Slice", "Tile"})) {
    return as_extents(Dims(data.rank(), kUnknownEntry));
  }
  return std::nullopt;
}

Dims Inference::as_extents(Dims entries) {
  for (Dim& entry : entries) {
    if (entry == kUnknownEntry || (is_number(entry) && !entry.is_fixed())) entry = new_symbol();
  }
  return entries;
}

std::optional<Dims> Inference::broadcast_dims(const std::optional<Dims>& left,
                                              const std::optional<Dims>& right) {
  if (!left || !right) return std::nullopt;
  if (left->size() < right->size()) return broadcast_dims(right, left);
  Dims dims = *left;
  auto dim = dims.end() - static_cast<int>(right->size());
  for (const Dim& other : *right) {
    if (other != 1 && other != *dim) {
      if (*dim == 1 || other.is_fixed()) {
        *dim = other;
      } else if (!dim->is_fixed()) {
        *dim = new_symbol();  // either may be one
      }
    }
    ++dim;
  }
  return dims;
}

std::optional<Dims> Inference::reshaped_dims(const SourceNode& node, const Fact& data, Dims target) {
  for (int axis = 0; axis < target.size(); ++axis) {
    if (target[axis] != 0 || integer_or(node, "allowzero", 0) != 0) continue;
    target[axis] = axis < data.rank() ? (*data.dims)[axis] : kUnknownEntry;
  }
  const auto open = std::find(target.begin(), target.end(), Dim(-1));
  if (open == target.end() || !data.dims) return as_extents(target);
  // Cancels the target's symbols against the data's. The open extent is what remains.
  Dims symbols;
  double quotient = 1;
  for (const Dim& dim : *data.dims) {
    if (dim.is_fixed()) quotient *= static_cast<double>(dim.extent);
    if (!dim.is_fixed()) symbols.push_back(dim);
  }
  double divisor = 1;
  for (const Dim& entry : target) {
    const auto match = std::find(symbols.begin(), symbols.end(), entry);
    if (entry.is_fixed()) divisor *= static_cast<double>(entry.extent);
    if (match == symbols.end() && !is_number(entry)) return as_extents(target);
    if (match != symbols.end()) symbols.erase(match);
  }
  quotient /= divisor;
  if (symbols.empty() && quotient < INT32_MAX) *open = static_cast<int64_t>(quotient);
  if (symbols.size() == 1 && quotient == 1) *open = symbols.front();
  return as_extents(target);
}

std::optional<Dims> Inference::joined_dims(const SourceNode& node, const Inputs& inputs) {
  std::optional<Dims> dims = operand_fact(node, inputs, 0).dims;
  const int axis = dims ? axis_within(integer_or(node, "axis", 0), static_cast<int>(dims->size())) : -1;
  if (axis < 0) return std::nullopt;
  for (size_t index = 1; index < node.inputs.size(); ++index) {
    const std::optional<Dims>& part = operand_fact(node, inputs, index).dims;
    if (!part || part->size() != dims->size()) return std::nullopt;
    Dim& total = (*dims)[axis];
    const Dim& more = (*part)[axis];
    total = total.is_fixed() && more.is_fixed()
                ? Dim(element_count({total.extent}) + element_count({more.extent}))
                : new_symbol();
  }
  return dims;
}

}  // namespace outpace::onnx::simplify
