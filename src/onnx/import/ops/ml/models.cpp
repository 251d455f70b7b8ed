#include <numbers>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/positions.h"
#include "onnx/import/ops/table.h"

// The linear and kernel models of ai.onnx.ml. Their scores are [sample, class or target].
namespace outpace::onnx {
namespace {

Value sample_rows(const OpNode& node) {
  const Value x = cast(node.input(0), DType::f32);
  require(x.rank() == 1 || x.rank() == 2, "the input must be of rank 1 or 2");
  return as_matrix(x, x.rank() - 1);
}

Value listed_numbers(const OpNode& node, std::string_view name) {
  return float_vector(node.builder(), node.required<std::vector<float>>(name));
}

// The attribute `name`, with a row as long as each of `x`.
Value listed_rows(const OpNode& node, std::string_view name, Value x) {
  const Value numbers = listed_numbers(node, name);
  require(x.extent(1) > 0 && numbers.extent(0) % x.extent(1) == 0, "{} has {} elements for {} features", name,
          numbers.extent(0), x.extent(1));
  return reshape(numbers, {numbers.extent(0) / x.extent(1), x.extent(1)});
}

// With Winitzki's approximation of the inverse of erf, which ONNX's reference and onnxruntime both use.
Value probit(Value probability) {
  constexpr double kShape = 0.147;
  const Value x = probability * 2 - 1;
  const Value logarithm = map(Op::log, {(1.0 - x) * (x + 1)});
  const Value offset = logarithm * 0.5 + 2 / (std::numbers::pi * kShape);
  const Value square = map(Op::sqrt, {offset * offset - logarithm / kShape}) - offset;
  return map(Op::sign, {x}) * map(Op::sqrt, {square}) * std::numbers::sqrt2;
}

std::string_view post_transform_of(const OpNode& node) {
  return node.choice("post_transform", {"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
}

Value post_transformed(const OpNode& node, Value scores) {
  const std::string_view kind = post_transform_of(node);
  if (kind == "PROBIT") return probit(scores);
  // onnxruntime applies no other to a single score.
  if (kind == "NONE" || scores.extent(1) == 1) return scores;
  if (kind == "LOGISTIC") return map(Op::sigmoid, {scores});
  if (kind == "SOFTMAX") return softmax(scores, 1);
  constexpr double kLeastScore = 1e-7;
  return softmax(select(less(map(Op::abs, {scores}), kLeastScore), scalar_like(scores, -kInfinity), scores),
                 1);
}

Value linear_scores(const OpNode& node) {
  const Value x = sample_rows(node);
  const Value scores = matmul(x, transposed(listed_rows(node, "coefficients", x)));
  const auto* intercepts = node.find<std::vector<float>>("intercepts");
  if (intercepts == nullptr || intercepts->empty()) return scores;
  return scores + broadcast(listed_numbers(node, "intercepts"), scores.shape());
}

Value linear_regressor(const OpNode& node) {
  const Value scores = linear_scores(node);
  require(node.integer("targets", 1) == scores.extent(1),
          "the coefficients do not fit the number of targets");
  return post_transformed(node, scores);
}

Bindings linear_classifier(const OpNode& node) {
  node.ignore("multi_class");  // says how the model was trained
  if (node.find<std::vector<std::string>>("classlabels_strings") != nullptr)
    refuse("labels of strings are not supported");
  const Shape& given = node.required<Shape>("classlabels_ints");
  const Value scores = linear_scores(node);
  if (scores.extent(1) > 1) {
    require(std::ssize(given) == scores.extent(1), "it has {} labels for {} classes", given.size(),
            scores.extent(1));
    const Value best = drop_axes(first_extreme(Op::max, scores, 1), {1});
    return {take(integer_vector(node.builder(), given), best, 0), post_transformed(node, scores)};
  }
  // One score decides between two classes.
  const Value is_second = cast(less(0, drop_axes(scores, {1})), DType::i64);
  if (given.size() != 2) return {is_second, post_transformed(node, scores)};
  if (post_transform_of(node) == "PROBIT") refuse("PROBIT of one score for two classes is not implemented");
  const Value both = post_transform_of(node) == "LOGISTIC" ? map(Op::sigmoid, {concat({-scores, scores}, 1)})
                                                           : concat({1.0 - scores, scores}, 1);
  return {take(integer_vector(node.builder(), given), is_second, 0), both};
}

// Of each sample with each vector.
Value kernel_values(const OpNode& node, Value x, Value vectors) {
  const std::string_view kind = node.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  const auto* given = node.find<std::vector<float>>("kernel_params");
  const std::vector<float> parameters = given != nullptr && !given->empty() ? *given : std::vector<float>(3);
  require(parameters.size() == 3, "kernel_params needs gamma, coef0 and degree");
  const Value products = matmul(x, transposed(vectors)), affine = products * parameters[0] + parameters[1];
  if (kind == "LINEAR") return products;
  if (kind == "POLY") return map(Op::pow, {affine, scalar_like(x, parameters[2])});
  if (kind == "SIGMOID") return map(Op::tanh, {affine});
  const Value differences = insert_axis(x, 1) - vectors;
  return map(Op::exp, {drop_axes(reduce(Op::add, differences * differences, {2}), {2}) * -parameters[0]});
}

// Without support vectors, the coefficients are the weights of a linear model.
Value support_vector_regressor(const OpNode& node) {
  if (post_transform_of(node) != "NONE") refuse("a post_transform is not implemented");
  Value x = sample_rows(node);
  if (node.integer("n_supports", 0) > 0) x = kernel_values(node, x, listed_rows(node, "support_vectors", x));
  for (const std::string_view name : {"kernel_type", "kernel_params", "support_vectors"}) node.ignore(name);
  const Value y = matmul(x, along_axis(listed_numbers(node, "coefficients"), 0, 2)) +
                  slice_axis(listed_numbers(node, "rho"), 0, 0, 1);
  return node.flag("one_class") ? select(less(0, y), scalar_like(y, 1), scalar_like(y, -1)) : y;
}

}  // namespace

OpTable ml_model_ops() {
  return {
      {"LinearClassifier", linear_classifier},
      {"LinearRegressor", linear_regressor},
      {"SVMRegressor", support_vector_regressor},
  };
}

}  // namespace outpace::onnx
