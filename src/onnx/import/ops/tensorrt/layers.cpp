#include <cmath>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/table.h"

// Plug-ins that stand in for what ONNX can say, but TensorRT once could not run.
namespace outpace::onnx {
namespace {

Value instance_norm(const OpNode& node) { return as_standard("InstanceNormalization", node); }

Value scatter_nd(const OpNode& node) {
  return as_standard("ScatterND", node.with_input(1, cast(node.input(1), DType::i64)));
}

Value bicubic_interpolate(const OpNode& node) {
  const Value x = node.input(0);
  const auto& scales = node.required<std::vector<float>>("scale_factor");
  require_rank(x, 4, "the input");
  require(scales.size() == 1 || scales.size() == 2, "scale_factor must be one or two numbers");
  const auto scaled = [&](int axis, float scale) {
    require(scale > 0 && scale <= 1 << 20, "scale_factor holds {}, which is out of range", scale);
    return static_cast<int64_t>(static_cast<float>(x.extent(axis)) * scale);
  };
  const Value sizes = integer_vector(
      node.builder(), {x.extent(0), x.extent(1), scaled(2, scales.front()), scaled(3, scales.back())});
  const Attribute mode = "cubic", coordinates = node.flag("align_corners") ? "align_corners" : "half_pixel";
  return as_standard("Resize", node.at_opset(13)
                                   .with_inputs({x, Absent{}, Absent{}, sizes})
                                   .with_attribute("mode", mode)
                                   .with_attribute("coordinate_transformation_mode", coordinates));
}

// data[a..., indices[a..., g], c...]
Value gather_top_k(const OpNode& node) {
  const Value data = node.input(0), indices = node.input(1);
  const int axis = indices.rank() - 1;
  require(
      axis >= 0 && axis < data.rank() && extents_between(data, 0, axis) == extents_between(indices, 0, axis),
      "the indices do not fit the data");
  Axes sources = axes_between(0, data.rank());
  sources[axis] = Gather::kIndexed;
  const Value positions = reshape(checked_indices(node, indices, data.extent(axis)),
                                  joined({indices.shape(), Shape(data.rank() - indices.rank(), 1)}));
  return gather(data, {positions}, sources,
                joined({indices.shape(), extents_between(data, axis + 1, data.rank())}));
}

// The base anchors at every pixel of a map, whose height and width are the lengths of two other inputs.
Value grid_priors(const OpNode& node) {
  const Value anchors = node.input(0);
  require(anchors.rank() == 2 && anchors.extent(1) == 4, "an anchor must be 4 numbers");
  const auto shifts = [&](int axis, std::string_view stride) {
    require_rank(node.input(1 + axis), 1, "what gives the map's size");
    return iota(node.builder(), node.input(1 + axis).extent(0), axis, 4, DType::f32) *
           static_cast<double>(node.required<int64_t>(stride));
  };
  const Value is_across = cast(integer_vector(node.builder(), {1, 0, 1, 0}), DType::boolean);
  const Value priors = widened(anchors) + select(is_across, shifts(1, "stride_w"), shifts(0, "stride_h"));
  return cast(as_matrix(priors, 3), anchors.dtype());
}

Bindings dot_product_attention(const OpNode& node) {
  const Value query = node.input(0);
  require_rank(query, 3, "the query");
  Value scores = matmul(query, transposed(node.input(1))) / std::sqrt(static_cast<double>(query.extent(2)));
  if (node.has_input(3)) scores = scores + node.input(3);
  const Value weights = softmax(scores, scores.rank() - 1);
  return {matmul(weights, node.input(2)), weights};
}

}  // namespace

OpTable plugin_layer_ops() {
  return {{"GatherTopk", gather_top_k},
          {"GridPriorsTRT", grid_priors},
          {"ScaledDotProductAttentionTRT", dot_product_attention},
          {"ScatterND", scatter_nd},
          {"TRTBicubicInterpolate", bicubic_interpolate},
          {"TRTInstanceNormalization", instance_norm}};
}

}  // namespace outpace::onnx
