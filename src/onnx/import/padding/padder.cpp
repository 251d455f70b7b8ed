#include "onnx/import/padding/padder.h"

#include <cmath>

#include "onnx/import/ops/helpers.h"
#include "reference/evaluator.h"

namespace outpace::onnx {
namespace {

constexpr int64_t kMostListed = 64;  // sizes in one tensor

// Sizes and masks serve nodes all over a model, and belong to none of them.
class WithoutOrigins {
 public:
  explicit WithoutOrigins(Builder& builder) : builder_(builder), origins_(builder.set_origins({})) {}
  WithoutOrigins(const WithoutOrigins&) = delete;
  WithoutOrigins& operator=(const WithoutOrigins&) = delete;
  ~WithoutOrigins() { builder_.set_origins(std::move(origins_)); }

 private:
  Builder& builder_;
  std::vector<int> origins_;
};

// Of such a value only the parts that depend on data are read, so that the others keep their formulas.
bool is_made_of_sizes(Value value) {
  const bool widens = value.kind() == Kind::map && value.node().as<Op>() == Op::cast &&
                      !is_float(value.input(0).dtype()) &&
                      (is_float(value.dtype()) || value.dtype() == DType::i64);
  return widens || value.kind() == Kind::concat || value.kind() == Kind::reshape;
}

}  // namespace

Axes padded_axes(const Padded& x) {
  Axes axes = axes_between(0, x.value.rank());
  std::erase_if(axes, [&](int axis) { return !x.extents[axis].varies(); });
  return axes;
}

Sizes Padder::extents_of_input(size_t index) {
  Sizes extents;
  for (const int64_t extent : padding_.extents[index]) {
    const auto symbol = static_cast<int>(~extent);
    extents.push_back(extent >= 0 ? algebra_.integer(extent)
                                  : algebra_.symbol(symbol, padding_.symbols[symbol]));
  }
  return extents;
}

bool Padder::is_cleared(size_t input) const {
  return !padding_.poisons && std::ranges::none_of(padding_.extents[input], [&](int64_t extent) {
    return extent < 0 && padding_.symbols[~extent].is_firm;
  });
}

Binding Padder::poisoned(const Padded& input) {
  return bound(
      {masked(input, padded_axes(input), is_float(input.value.dtype()) ? NAN : kInfinity), input.extents});
}

Sizes Padder::constants(const Shape& numbers) {
  Sizes sizes(numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) sizes[i] = algebra_.integer(numbers[i]);
  return sizes;
}

Value Padder::fitted(Value x, const Sizes& extents) {
  Shape after = capacities_of(extents);
  if (after == x.shape()) return x;
  for (int axis = 0; axis < x.rank(); ++axis) after[axis] -= x.extent(axis);
  return pad_or_crop(x, Shape(x.rank(), 0), after, scalar_like(x, 0));
}

Padded Padder::view(const Binding& binding) {
  const auto* padded = std::get_if<Padded>(&binding);
  if (padded == nullptr) return {tensor_of(binding), constants(tensor_of(binding).shape())};
  return {fitted(padded->value, padded->extents), padded->extents, padded->zeroed, padded->range};
}

// Only a count can make a padded axis empty. Where the host knows of an empty one, the plan is exact.
Binding Padder::bound(Padded tensor) {
  ensure(tensor.extents.size() == tensor.value.rank(), "a padded tensor has a size for each axis");
  for (int axis = 0; axis < tensor.value.rank(); ++axis) {
    const Size extent = tensor.extents[axis];
    algebra_.guard(at_most(extent, algebra_.integer(tensor.value.extent(axis))));
    algebra_.guard(at_most(algebra_.integer(extent.varies() && !extent.is_on_device() ? 1 : 0), extent));
  }
  tensor.value = fitted(tensor.value, tensor.extents);
  if (padded_axes(tensor).empty()) return tensor.value;
  if (element_count(tensor.value.shape()) > INT32_MAX) throw NotPaddable{"a tensor is too large"};
  return tensor;
}

int Padder::slot_of(Size size) {
  if (std::max(-size.lowest(), size.highest()) > INT32_MAX) throw NotPaddable{"a size is too large"};
  if (!live_sizes_) live_sizes_ = context_.live_sizes();
  const auto slot = static_cast<int>(std::ranges::find(slots_, size) - slots_.begin());
  if (slot == SizeProgram::kSlots) throw NotPaddable{"the model has too many different sizes"};
  if (slot == std::ssize(slots_)) slots_.push_back(size);
  return slot;
}

Value Padder::scalar(Size size, DType dtype) {
  const WithoutOrigins shared(context_.builder());
  if (!size.varies())
    return cast(context_.builder().constant(Tensor::of_integers({}, {size.constant()->integer})), dtype);
  if (size.is_on_device()) {
    const Value computed = computed_on_device(size);
    formulas_[computed.id] = Sizes{size};
    return cast(computed, dtype);
  }
  const int slot = slot_of(size);
  const Value element = slice_axis(*live_sizes_, 0, slot, 1);
  formulas_[element.id] = Sizes{size};
  return cast(reshape(element, {}), dtype);
}

// Integers and booleans are int64 here, as they are in formulas.
Value Padder::computed_on_device(Size size) {
  Builder& builder = context_.builder();
  const Formula formula = algebra_.formula_of(size);
  if (formula.kind == Formula::Kind::count) return cast(counts_.value_of(formula.number), DType::i64);
  if (formula.kind == Formula::Kind::real) return builder.scalar(DType::f64, size.highest());
  if (!size.is_on_device() && !is_float(formula.dtype)) return scalar(size, DType::i64);
  if (formula.kind == Formula::Kind::function) {
    std::vector<Value> operands;
    for (const int id : formula.operands) {
      const bool is_condition = formula.op == Op::select && operands.empty();
      operands.push_back(
          cast(computed_on_device({&algebra_, id}), is_condition ? DType::boolean : formula.operand_type));
    }
    return cast(formula.op == Op::cast ? operands[0] : map(formula.op, operands), formula.dtype);
  }
  std::optional<Value> sum;
  for (const auto& [factors, coefficient] : formula.terms) {
    Value term = scalar(algebra_.integer(coefficient), DType::i64);
    for (const int factor : factors) term = term * computed_on_device({&algebra_, factor});
    sum = sum ? *sum + term : term;
  }
  return sum.value();
}

Size Padder::count(Value total, Value picked, std::string_view what) {
  const int64_t most = picked.extent(0);
  if (context_.is_known(total)) return algebra_.integer(context_.read(total, {}, what).get(0).integer);
  if (most == 0) return algebra_.integer(0);
  // A node of its own, which the builder will not merge into the views around it.
  const Value count = minimum(cast(total, DType::i32), static_cast<double>(most));
  const Size size = counts_.add(count, picked, what);
  source_of(count);
  sources_[count.id] = Source::sizes;
  formulas_[count.id] = Sizes{size};
  return size;
}

void Padder::read_counts(const Sizes& sizes, const std::vector<Value>& kept) {
  counts_.read(sizes, kept);
  // Narrower bounds may give a formula to a value that had none.
  std::erase_if(formulas_, [](const auto& entry) { return !entry.second; });
}

void Padder::read_extents_of(const Bindings& outputs) {
  Sequence kept;
  for (const Binding& output : outputs) append_values(output, kept);
  read_counts(extents_on_device(outputs), kept);
}

void Padder::note_output(const Sizes& extents) {
  outputs_.push_back(extents);
  if (!padding_.tells_outputs) return;
  Axes& slots = output_slots_.emplace_back();
  for (const Size extent : extents) slots.push_back(extent.varies() ? slot_of(extent) : -1);
}

void Padder::describe(ImportedSegment& segment) {
  segment.wiring.sizes = std::make_shared<SizeProgram>(algebra_.program(slots_, outputs_));
  segment.output_sizes = output_slots_;
  for (SegmentInput& input : segment.wiring.inputs)
    input.is_cleared = input.slot < 0 || input.slot >= std::ssize(padding_.extents) || is_cleared(input.slot);
}

Value Padder::positions(Size extent, int axis, int rank) {
  return iota(context_.builder(), extent.capacity(), axis, rank, DType::i32);
}

Value Padder::is_live(const Padded& x, const Axes& axes) {
  const WithoutOrigins shared(context_.builder());
  std::optional<Value> all;
  for (const int axis : axes) {
    if (!x.extents[axis].varies()) continue;
    const Value live =
        along_axis(prefix(scalar(x.extents[axis]), x.extents[axis].capacity()), axis, x.value.rank());
    all = all ? *all & live : live;
  }
  return all.value_or(context_.builder().scalar(DType::boolean, 1));
}

Value Padder::masked(const Padded& x, Axes axes, double fill) {
  std::erase_if(axes, [&](int axis) {
    return !x.extents[axis].varies() || (fill == 0 && std::ranges::count(x.zeroed, axis) > 0);
  });
  const Value value = fitted(x.value, x.extents);
  if (axes.empty()) return value;
  std::optional<WithoutOrigins> shared(std::in_place, context_.builder());
  const Value keeps = broadcast(is_live(x, axes), value.shape()),
              filled = broadcast(scalar_like(value, fill), value.shape());
  shared.reset();
  return select(keeps, value, filled);
}

Padder::Source Padder::source_of(Value value) {
  const Graph& graph = context_.builder().graph();
  while (std::ssize(sources_) <= value.id) {
    const auto id = static_cast<NodeId>(sources_.size());
    const Node& node = graph[id];
    Source source = node.kind == Kind::input || node.kind == Kind::custom ? Source::data : Source::constants;
    for (const NodeId input : node.inputs) source = std::max(source, sources_[input]);
    if (source == Source::sizes && (element_count(node.shape) > kMostListed || node.kind == Kind::prefix))
      source = Source::data;
    sources_.push_back(live_sizes_ && id == live_sizes_->id ? Source::sizes : source);
  }
  return sources_[value.id];
}

bool Padder::follows_from_sizes(Value value) { return source_of(value) == Source::sizes; }

// A node that only moves elements is evaluated on the numbers of their formulas.
std::optional<Sizes> Padder::derive(Value value, const Operands& operand_of) {
  Node node = value.node();
  std::vector<Sizes> operands;
  std::vector<Tensor> numbers;
  for (int i = 0; i < std::ssize(node.inputs); ++i) {
    const std::optional<Sizes> operand = operand_of(value.input(i));
    if (!operand) return std::nullopt;
    const bool is_index = node.kind == Kind::gather && i > 0;
    if (is_index && std::ranges::any_of(*operand, &Size::varies)) return std::nullopt;
    Shape ids;
    for (const Size size : operands.emplace_back(*operand))
      ids.push_back(is_index ? size.constant()->integer : size.id);
    numbers.push_back(Tensor::of_integers(value.input(i).shape(), ids));
  }
  Sizes results;
  if (node.kind == Kind::map) {
    for (size_t index = 0; index < operands[0].size(); ++index) {
      Sizes elements;
      for (const Sizes& operand : operands) elements.push_back(operand[index]);
      const DType operand_type = value.input(static_cast<int>(operands.size()) - 1).dtype();
      const std::optional<Size> result = algebra_.apply(node.as<Op>(), operand_type, node.dtype, elements);
      if (!result) return std::nullopt;
      results.push_back(*result);
    }
  } else if (node.kind == Kind::reduce) {
    const Op op = node.as<Reduce>().op;
    const bool rounds = is_float(node.dtype) && op != Op::min && op != Op::max;
    if (element_count(node.shape) != 1 || rounds || operands[0].empty()) return std::nullopt;
    std::optional<Size> total = operands[0][0];
    for (size_t index = 1; total && index < operands[0].size(); ++index)
      total = algebra_.apply(op, node.dtype, node.dtype, {*total, operands[0][index]});
    if (!total) return std::nullopt;
    results = {*total};
  } else {
    if (node.kind < Kind::gather || node.kind > Kind::concat) return std::nullopt;
    node.dtype = DType::i64;
    for (const int64_t id : evaluate_node(node, numbers).integers())
      results.push_back({&algebra_, static_cast<int>(id)});
  }
  return results;
}

std::optional<Sizes> Padder::formulas_of(Value value) {
  if (const auto known = formulas_.find(value.id); known != formulas_.end()) return known->second;
  if (source_of(value) == Source::data || element_count(value.shape()) > kMostListed) return std::nullopt;
  if (follows_from_sizes(value)) {
    std::optional<Sizes> derived = derive(value, [this](Value operand) { return formulas_of(operand); });
    return formulas_[value.id] = std::move(derived);
  }
  const Tensor elements = context_.fold(value).value();
  Sizes sizes(elements.size());
  for (int64_t i = 0; i < elements.size(); ++i)
    sizes[i] = algebra_.constant(elements.get(i), elements.dtype());
  return formulas_[value.id] = sizes;
}

void Padder::list_unread(Value value, std::string_view what, std::vector<SizeRequest>& requests) {
  if (formulas_of(value) || element_count(value.shape()) > kMostListed || follows_from_sizes(value)) return;
  if (is_made_of_sizes(value)) {
    for (int part = 0; part < std::ssize(value.node().inputs); ++part)
      list_unread(value.input(part), what, requests);
  } else if (!is_float(value.dtype()) && !context_.is_known(value)) {
    requests.push_back({value, context_.current_origin(), std::string(what)});
  }
}

void Padder::read_together(const std::vector<Value>& values, std::string_view what) {
  std::vector<SizeRequest> requests;
  for (const Value value : values) list_unread(value, what, requests);
  context_.read_sizes(requests, {});
}

Sizes Padder::sizes_in(Value value, std::string_view what) {
  if (const std::optional<Sizes> known = formulas_of(value)) return *known;
  if (element_count(value.shape()) > kMostListed || follows_from_sizes(value))
    throw NotPaddable{fmt::format("{} has no formula", what)};
  read_together({value}, what);
  if (is_made_of_sizes(value)) {
    if (const auto parts = derive(value, [&](Value part) { return sizes_in(part, what); })) return *parts;
  }
  if (is_float(value.dtype())) throw NotPaddable{fmt::format("{} is not an integer", what)};
  if (context_.is_known(value)) return constants(context_.read(value, {}, what).integers());
  Sizes sizes;
  for (const auto& [symbol, bucket] :
       context_.read_sizes({{value, context_.current_origin(), std::string(what)}}, {}))
    sizes.push_back(algebra_.symbol(symbol, bucket));
  return sizes;
}

Value Padder::simplified(Value value) {
  const std::optional<Sizes> sizes = follows_from_sizes(value) ? formulas_of(value) : std::nullopt;
  if (!sizes || std::ranges::any_of(*sizes, &Size::varies)) return value;
  Tensor elements(value.dtype(), value.shape());
  for (int64_t i = 0; i < elements.size(); ++i) elements.set(i, (*sizes)[i].constant().value());
  return context_.builder().constant(elements);
}

}  // namespace outpace::onnx
