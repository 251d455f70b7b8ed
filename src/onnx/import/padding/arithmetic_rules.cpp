// Padding through elementwise operators, products, reductions and norms.

#include "onnx/import/ops/helpers.h"
#include "onnx/import/padding/rules.h"

namespace outpace::onnx {
namespace {

bool is_zero_along(const PaddedNode& call, const Padded& x, int axis_from_end) {
  if (std::ranges::count(x.zeroed, x.value.rank() + axis_from_end) > 0) return true;
  const auto number = element_count(x.value.shape()) == 1 ? call.node.context().fold(x.value) : std::nullopt;
  return number && number->real_at(0) == 0;
}

Bindings elementwise(const PaddedNode& call) {
  Sizes extents;
  for (int index = 0; index < call.node.input_count(); ++index) {
    if (call.node.has_input(index)) extents = broadcast_sizes(extents, call.input(index).extents);
  }
  Bindings inputs(call.node.input_count());
  for (int index = 0; index < call.node.input_count(); ++index) {
    if (!call.node.has_input(index)) continue;
    const Padded x = aligned(call.input(index), extents);
    // A zero in the padding must not count as a division by zero.
    const bool divides =
        index == 1 && (call.op_type == "Div" || call.op_type == "Mod") && !is_float(x.value.dtype());
    inputs[index] = divides ? call.padder.masked(x, padded_axes(x), 1) : x.value;
  }
  return call.results_like(call.as(call.node.with_inputs(inputs)).at_capacity({}), extents);
}

// Attention's probabilities stay known as zeros on their way to the product, which then needs no mask on
// them.
Bindings where(const PaddedNode& call) {
  Bindings results = elementwise(call);
  auto* y = std::get_if<Padded>(results.data());
  if (y != nullptr && is_zero_along(call, call.input(1), -1) && is_zero_along(call, call.input(2), -1))
    y->zeroed = {y->value.rank() - 1};
  return results;
}

Bindings unchanged(const PaddedNode& call) { return {call.node.binding(0)}; }

Bindings converted(const PaddedNode& call) {
  Padded x = call.input(0);
  std::vector<Value> inputs = {x.value};
  if (call.node.has_input(1)) inputs.push_back(call.input(1).value);  // of CastLike, for its type
  x.value = call.at_capacity(inputs)[0];
  if (x.value.dtype() != DType::i64) x.range.reset();
  return {call.padder.bound(x)};
}

Bindings dropout(const PaddedNode& call) {
  const std::optional<Tensor> trains = call.node.has_input(2) ? call.node.context().fold(call.node.input(2))
                                                              : Tensor::zeros(DType::boolean, {});
  if (!trains || trains->size() != 1 || trains->real_at(0) != 0) fail_to_pad("training");
  Bindings results = call.along_static({});
  results[0] = call.node.binding(0);
  return results;
}

// The other inputs hold one number, or one for each position of an axis that does not vary.
Bindings quantization(const PaddedNode& call) {
  if (element_count(call.input(1).value.shape()) == 1 && call.node.integer("block_size", 0) == 0)
    return call.along_static({});
  if (call.input(1).value.rank() != 1) fail_to_pad("quantization in blocks");
  return call.along_static({resolve_axis(call.node.integer("axis", 1), call.input(0).value.rank())});
}

// Its range includes zero anyway.
Bindings dynamic_quantization(const PaddedNode& call) {
  const Padded x = call.input(0);
  const std::vector<Value> results = call.at_capacity({call.padder.masked(x, padded_axes(x), 0)});
  return {call.padder.bound({results[0], x.extents}), results[1], results[2]};
}

Bindings matrix_product(const PaddedNode& call) {
  Padded left = call.input(0), right = call.input(1);
  if (left.value.rank() < 2 || right.value.rank() < 2) fail_to_pad("a vector whose size varies");
  const Size depth = call.unify(left.extents.back(), right.extents.end()[-2]);
  if (depth.varies() && call.op_type != "MatMul") fail_to_pad("a sum whose length varies");
  const Sizes batch = broadcast_sizes({left.extents.begin(), left.extents.end() - 2},
                                      {right.extents.begin(), right.extents.end() - 2});
  const auto with_matrix = [&](Size rows, Size columns) {
    Sizes extents = batch;
    extents.insert(extents.end(), {rows, columns});
    return extents;
  };
  const Size rows = left.extents.end()[-2], columns = right.extents.back();
  left = aligned(left, with_matrix(rows, depth));
  right = aligned(right, with_matrix(depth, columns));
  const std::vector<Value> product =
      call.at_capacity({call.padder.masked(left, {left.value.rank() - 1}, 0),
                        call.padder.masked(right, {right.value.rank() - 2}, 0)});
  return call.result(product[0], with_matrix(rows, columns));
}

// Only with a letter for every axis, and with the result's spelled out.
Bindings einsum_live(const PaddedNode& call) {
  std::string equation = call.node.required<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos || equation.find('.') != std::string::npos) fail_to_pad("this equation");
  const std::string kept = equation.substr(arrow + 2);
  std::vector<std::string> terms(1);
  for (const char letter : equation.substr(0, arrow))
    letter == ',' ? void(terms.emplace_back()) : terms.back().push_back(letter);
  require(terms.size() == call.node.input_count(), "the equation needs a term for each input");
  std::map<char, Size> extents;
  for (int index = 0; index < std::ssize(terms); ++index) {
    const Sizes own = call.input(index).extents;
    require(own.size() == terms[index].size(), "a term needs a letter for each axis");
    for (size_t axis = 0; axis < own.size(); ++axis) {
      Size& extent = extents.try_emplace(terms[index][axis], own[axis]).first->second;
      extent = broadcast_sizes({extent}, {own[axis]})[0];
    }
  }
  const auto extents_of = [&](const std::string& term) {
    Sizes sizes;
    for (const char letter : term) {
      require(extents.contains(letter), "no input has the result's letter {}", letter);
      sizes.push_back(extents.at(letter));
    }
    return sizes;
  };
  std::vector<Value> operands;
  for (int index = 0; index < std::ssize(terms); ++index) {
    Axes summed = axes_between(0, static_cast<int>(terms[index].size()));
    std::erase_if(summed, [&](int axis) { return kept.find(terms[index][axis]) != std::string::npos; });
    const Padded x = aligned(call.input(index), extents_of(terms[index]));
    for (const int axis : summed) call.unify(x.extents[axis], extents.at(terms[index][axis]));
    operands.push_back(call.padder.masked(x, summed, 0));
  }
  return call.result(call.at_capacity(operands)[0], extents_of(kept));
}

// A constant that has more axes than `last` could run along a padded one, which would go unchecked.
void require_parameters_within(const PaddedNode& call, int first_input, int last) {
  for (int index = first_input; index < call.node.input_count(); ++index) {
    if (!call.node.has_input(index)) continue;
    const Value parameter = call.input(index).value;
    if (element_count(extents_between(parameter, 0, std::max(parameter.rank() - last, 0))) != 1)
      fail_to_pad("a parameter for each row");
  }
}

Bindings integer_product(const PaddedNode& call) {
  if (call.node.has_input(2) && element_count(call.input(2).value.shape()) != 1)
    fail_to_pad("a zero point for each row");
  require_static(call.input(1), padded_axes(call.input(1)));
  return matrix_product(call);
}

Bindings gemm(const PaddedNode& call) {
  if (call.node.flag("transA")) fail_to_pad("transA");
  require_parameters_within(call, 2, 1);
  return call.along_static({1});
}

Bindings by_rows(const PaddedNode& call) { return call.along_static({call.input(0).value.rank() - 1}); }

Bindings by_rows_with_residual(const PaddedNode& call) {
  require_static(call.input(0), {call.input(0).value.rank() - 1});
  return elementwise(call);
}

Bindings layer_norm(const PaddedNode& call) {
  const int rank = call.input(0).value.rank(), axis = resolve_axis(call.node.integer("axis", -1), rank);
  require_parameters_within(call, 1, rank - axis);
  return call.along_static(axes_between(axis, rank));
}

Bindings batch_norm(const PaddedNode& call) {
  if (call.node.output_count() > 1 || call.node.flag("training_mode") || !call.node.flag("spatial", true))
    fail_to_pad("training");
  return call.along_static({1});
}

Bindings along_axis_only(const PaddedNode& call) {
  return call.along_static({resolve_axis(call.node.integer("axis", -1), call.input(0).value.rank())});
}

Bindings softmax_of_live(const PaddedNode& call) {
  const Padded x = call.input(0);
  const int rank = x.value.rank();
  const int axis = resolve_axis(call.node.integer("axis", call.node.opset() < 13 ? 1 : -1), rank);
  const Axes axes = axes_between(axis, call.node.opset() < 13 ? rank : axis + 1);
  const Value y = call.at_capacity({call.padder.masked(x, axes, -kInfinity)})[0];
  // A row whose padding is not zeros is NaN throughout.
  return {call.padder.bound({y, x.extents, call.op_type == "Softmax" && axes.size() == 1 ? axes : Axes()})};
}

// With the reduced axes kept, at extent one.
Value mean_of_live(const PaddedNode& call, const Padded& x, const Axes& axes) {
  if (!is_float(x.value.dtype())) fail_to_pad("a mean of integers");
  Size count = call.integer(1);
  for (const int axis : axes) count = count * x.extents[axis];
  const Value sum = reduce(Op::add, widened(call.padder.masked(x, axes, 0)), axes);
  return cast(sum / call.padder.scalar(count, sum.dtype()), x.value.dtype());
}

bool varies_along(const Padded& x, const Axes& axes) {
  return std::ranges::any_of(axes, [&](int axis) { return x.extents[axis].varies(); });
}

Bindings reduced_along(const PaddedNode& call, const Axes& axes, bool keeps_axes) {
  static const std::map<std::string_view, double> kNeutral = {{"ArgMax", -kInfinity},
                                                              {"ArgMin", kInfinity},
                                                              {"GlobalMaxPool", -kInfinity},
                                                              {"ReduceLogSumExp", -kInfinity},
                                                              {"ReduceMax", -kInfinity},
                                                              {"ReduceMin", kInfinity},
                                                              {"ReduceProd", 1}};
  const Padded x = call.input(0);
  double neutral = kNeutral.contains(call.op_type) ? kNeutral.at(call.op_type) : 0;
  if (x.value.dtype() == DType::boolean) neutral = std::max(neutral, 0.0);
  if (call.op_type == "ReduceLogSumExp" && !is_float(x.value.dtype())) fail_to_pad("an integer operand");
  Value y = call.at_capacity({call.padder.masked(x, axes, neutral)})[0];
  if ((call.op_type == "ReduceMean" || call.op_type == "GlobalAveragePool") && varies_along(x, axes))
    y = reshape(mean_of_live(call, x, axes), y.shape());
  Sizes extents;
  for (int axis = 0; axis < x.value.rank(); ++axis) {
    const bool is_reduced = std::ranges::count(axes, axis) > 0;
    if (!is_reduced || keeps_axes) extents.push_back(is_reduced ? call.integer(1) : x.extents[axis]);
  }
  return call.result(y, extents);
}

Bindings reduction_of_live(const PaddedNode& call) {
  const int rank = call.input(0).value.rank();
  std::set<int> axes;
  for (const int64_t axis :
       call.node.moved_integers("axes", call.op_type == "ReduceSum" ? 13 : 18, 1).value_or(Shape{}))
    axes.insert(resolve_axis(axis, rank));
  const bool reduces_all = axes.empty() && !call.node.flag("noop_with_empty_axes");
  return reduced_along(call, reduces_all ? axes_between(0, rank) : Axes(axes.begin(), axes.end()),
                       call.node.flag("keepdims", true));
}

// The padding comes last, so it loses a tie unless the last position is wanted.
Bindings extreme_position(const PaddedNode& call) {
  const Padded x = call.input(0);
  const int axis = resolve_axis(call.node.integer("axis", 0), x.value.rank());
  call.require_some(x.extents[axis]);
  if (call.node.flag("select_last_index")) require_static(x, {axis});
  return reduced_along(call, {axis}, call.node.flag("keepdims", true));
}

Bindings global_pool(const PaddedNode& call) {
  return reduced_along(call, axes_between(2, call.input(0).value.rank()), true);
}

// An instance norm has a group for each channel.
Bindings group_norm(const PaddedNode& call) {
  const Padded x = call.input(0);
  const int rank = x.value.rank();
  Bindings ordinary = call.along_static({1});
  if (!varies_along(x, axes_between(2, rank))) return ordinary;
  const int64_t channels = x.value.extent(1), groups = call.node.integer("num_groups", channels);
  const Sizes extents =
      joined_sizes({x.extents[0], call.integer(groups), call.integer(channels / groups)}, x.extents, 2);
  const Axes within = axes_between(2, rank + 1);
  const Value wide = reshape(widened(x.value), capacities_of(extents));
  const Value centered = wide - mean_of_live(call, {wide, extents}, within);
  const Value variance = mean_of_live(call, {centered * centered, extents}, within);
  // One for each channel, or before opset 21 for each group.
  const auto parameter = [&](int index) {
    const Value given = cast(call.node.input(index), wide.dtype());
    return reshape(given, joined({{groups, element_count(given.shape()) / groups}, Shape(rank - 2, 1)}));
  };
  const Value gain = parameter(1) / map(Op::sqrt, {variance + call.node.real("epsilon", 1e-5F)});
  return call.result(cast(reshape(centered * gain + parameter(2), x.value.shape()), x.value.dtype()),
                     x.extents);
}

Bindings running_total(const PaddedNode& call) {
  const Padded x = call.input(0);
  const Axes behind =
      call.node.flag("reverse") ? Axes{resolve_axis(call.node.known_integer(1), x.value.rank())} : Axes();
  return call.result(call.at_capacity({call.padder.masked(x, behind, call.op_type == "CumProd" ? 1 : 0)})[0],
                     x.extents);
}

Bindings by_position(const PaddedNode& call) { return call.along_static({}); }

}  // namespace

PaddingRules arithmetic_padding_rules() {
  PaddingRules rules;
  const auto add = [&](Bindings (*rule)(const PaddedNode&), std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) rules[name] = {rule};
  };
  add(elementwise, {"Abs",
                    "Acos",
                    "Acosh",
                    "Add",
                    "And",
                    "Asin",
                    "Asinh",
                    "Atan",
                    "Atanh",
                    "BitShift",
                    "BitwiseAnd",
                    "BitwiseNot",
                    "BitwiseOr",
                    "BitwiseXor",
                    "Ceil",
                    "Celu",
                    "Clip",
                    "Cos",
                    "Cosh",
                    "Div",
                    "Elu",
                    "Equal",
                    "Erf",
                    "Exp",
                    "Expm1",
                    "Floor",
                    "Gelu",
                    "Greater",
                    "GreaterOrEqual",
                    "HardSigmoid",
                    "HardSwish",
                    "IsInf",
                    "IsNaN",
                    "LeakyRelu",
                    "Less",
                    "LessOrEqual",
                    "Log",
                    "Log1p",
                    "Max",
                    "Mean",
                    "Min",
                    "Mish",
                    "Mod",
                    "Mul",
                    "Neg",
                    "Not",
                    "Or",
                    "PRelu",
                    "Pow",
                    "Reciprocal",
                    "Relu",
                    "Round",
                    "Selu",
                    "Shrink",
                    "Sigmoid",
                    "Sign",
                    "Sin",
                    "Sinh",
                    "Softplus",
                    "Softsign",
                    "Sqrt",
                    "Sub",
                    "Sum",
                    "Swish",
                    "Tan",
                    "Tanh",
                    "ThresholdedRelu",
                    "Xor"});
  add(elementwise,
      {"com.microsoft.BiasGelu", "com.microsoft.FastGelu", "com.microsoft.Gelu", "com.microsoft.QuickGelu"});
  add(where, {"Where"});
  add(unchanged, {"Identity", "ai.outpace.After"});
  add(converted, {"Cast", "CastLike"});
  add(dropout, {"Dropout"});
  add(by_position, {"RandomNormalLike", "RandomUniformLike", "Trilu"});
  add(quantization, {"DequantizeLinear", "QuantizeLinear"});
  add(dynamic_quantization, {"DynamicQuantizeLinear"});
  add(matrix_product, {"MatMul"});
  add(einsum_live, {"Einsum"});
  add(integer_product, {"MatMulInteger"});
  add(gemm, {"Gemm"});
  add(by_rows, {"com.microsoft.MatMulNBits"});
  add(by_rows_with_residual,
      {"com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization"});
  add(layer_norm, {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"});
  add(batch_norm, {"BatchNormalization"});
  add(group_norm, {"GroupNormalization", "InstanceNormalization"});
  add(along_axis_only, {"LpNormalization"});
  add(softmax_of_live, {"LogSoftmax", "Softmax"});
  add(reduction_of_live, {"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax",
                          "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"});
  add(extreme_position, {"ArgMax", "ArgMin"});
  add(global_pool, {"GlobalAveragePool", "GlobalMaxPool"});
  add(running_total, {"CumProd", "CumSum"});
  return rules;
}

}  // namespace outpace::onnx
