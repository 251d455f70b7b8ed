#include <cmath>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/narrow.h"
#include "onnx/import/ops/table.h"

// The operators of ai.onnx.ml that prepare numeric features, which lie along the last axis.
namespace outpace::onnx {
namespace {

using Reals = std::vector<float>;

Value per_feature(Value vector, Value x, std::string_view name) {
  const int64_t count = vector.extent(0);
  require(count == 1 || count == x.extent(-1), "{} has {} elements for {} features", name, count,
          x.extent(-1));
  return count == 1 ? reshape(vector, {}) : vector;
}

Value feature_scaler(const OpNode& node) {
  const Value x = cast(node.input(0), node.input(0).dtype() == DType::f64 ? DType::f64 : DType::f32);
  const auto parameter = [&](std::string_view name, double fallback) {
    const auto* values = node.find<Reals>(name);
    if (values == nullptr || values->empty()) return scalar_like(x, fallback);
    return per_feature(float_vector(node.builder(), *values, x.dtype()), x, name);
  };
  return cast((x - parameter("offset", 0)) * parameter("scale", 1), DType::f32);
}

Value row_normalizer(const OpNode& node) {
  const Value x = cast(node.input(0), DType::f32);
  const Axes last = {resolve_axis(-1, x.rank())};
  const std::string_view kind = node.choice("norm", {"MAX", "L1", "L2"});
  Value size = reduce(Op::max, x, last);
  if (kind == "L1") size = reduce(Op::add, map(Op::abs, {x}), last);
  if (kind == "L2") size = map(Op::sqrt, {reduce(Op::add, x * x, last)});
  return select(equal(size, 0), x, x / size);
}

Value binarizer(const OpNode& node) {
  const Value x = node.input(0);
  return cast(less(node.real("threshold", 0), is_float(x.dtype()) ? x : cast(x, DType::f64)), x.dtype());
}

Value imputer(const OpNode& node) {
  const Value x = node.input(0);
  const double real = node.real("replaced_value_float", 0);
  const Value integer = integer_vector(node.builder(), {node.integer("replaced_value_int64", 0)}, x.dtype());
  const Value values =
      is_float(x.dtype())
          ? float_vector(node.builder(), node.required<Reals>("imputed_value_floats"), x.dtype())
          : integer_vector(node.builder(), node.required<Shape>("imputed_value_int64s"), x.dtype());
  Value missing = equal(x, reshape(integer, {}));
  if (is_float(x.dtype())) missing = std::isnan(real) ? map(Op::is_nan, {x}) : equal(x, real);
  return select(missing, per_feature(values, x, "the list of imputed values"), x);
}

Value feature_extractor(const OpNode& node) {
  const Value x = node.input(0).rank() == 1 ? insert_axis(node.input(0), 0) : node.input(0);
  const Value indices = checked_range(node, along_axis(node.input(1), 0, 1), 0, x.extent(-1) - 1, "index");
  return take(x, indices, x.rank() - 1);
}

// Each input is cut or padded to its stated number of features.
Value feature_vectorizer(const OpNode& node) {
  const Shape& widths = node.required<Shape>("inputdimensions");
  std::vector<Value> parts = node.inputs();
  require(widths.size() == parts.size(), "it has {} dimensions for {} inputs", widths.size(), parts.size());
  for (size_t index = 0; index < parts.size(); ++index) {
    const Value rows = as_matrix(cast(parts[index], DType::f32), parts[index].rank() > 1 ? 1 : 0);
    parts[index] = pad_axis(rows, 1, 0, element_count({widths[index]}) - rows.extent(1));
  }
  return concat(parts, 1);
}

Value category_encoder(const OpNode& node) {
  if (node.find<std::vector<std::string>>("cats_strings") != nullptr)
    refuse("categories of strings are not supported");
  const Value x = insert_axis(cast(node.input(0), DType::i64), node.input(0).rank());
  const Value hits = equal(x, integer_vector(node.builder(), node.required<Shape>("cats_int64s")));
  if (!node.flag("zeros", true))
    check_never(node, ~reduce(Op::max, hits, {x.rank() - 1}),
                "its input holds a number that is not a category");
  return cast(hits, DType::f32);
}

// The keys or the values, from whichever attribute has them.
Value label_list(const OpNode& node, const std::string& role) {
  if (const auto* integers = node.find<Shape>(role + "_int64s"))
    return integer_vector(node.builder(), *integers);
  if (const auto* reals = node.find<Reals>(role + "_floats")) return float_vector(node.builder(), *reals);
  const auto* tensor = node.find<StoredTensor>(role + "_tensor");
  if (tensor == nullptr) refuse("only numbers are supported as {}", role);
  return along_axis(tensor_of(constant_of(node.builder(), *tensor)), 0, 1);
}

Value default_label(const OpNode& node, DType type) {
  node.ignore("default_string");
  const Value integer = integer_vector(node.builder(), {node.integer("default_int64", -1)}, type);
  const Value real = constant_vector(node.builder(), type, {node.real("default_float", -0.0F)});
  if (node.find<StoredTensor>("default_tensor") != nullptr) return label_list(node, "default");
  return is_float(type) ? real : integer;
}

// The last of equal keys counts, and a key that is NaN matches every NaN.
Value label_encoder(const OpNode& node) {
  const Value keys = label_list(node, "keys"), values = label_list(node, "values");
  require(keys.shape() == values.shape(), "the keys and the values differ in number");
  const int axis = node.input(0).rank();
  const Value x = insert_axis(node.input(0), axis);
  Value hits = equal(x, keys);
  if (is_float(x.dtype())) hits = hits | (map(Op::is_nan, {x}) & map(Op::is_nan, {keys}));
  const Value places = zero_unless(hits, iota(node.builder(), keys.extent(0), 0, 1) + 1);
  const Value place = maximum(drop_axes(reduce(Op::max, places, {axis}), {axis}), 0);
  return take(concat({default_label(node, values.dtype()), values}, 0), place, 0);
}

}  // namespace

OpTable ml_feature_ops() {
  return {
      {"ArrayFeatureExtractor", feature_extractor},
      {"Binarizer", binarizer},
      {"FeatureVectorizer", feature_vectorizer},
      {"Imputer", imputer},
      {"LabelEncoder", label_encoder},
      {"Normalizer", row_normalizer},
      {"OneHotEncoder", category_encoder},
      {"Scaler", feature_scaler},
  };
}

}  // namespace outpace::onnx
