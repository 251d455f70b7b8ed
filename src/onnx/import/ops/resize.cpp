#include <algorithm>
#include <cmath>

#include "base/model_limits.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

struct Method {
  std::string_view mode, coordinates = "asymmetric", rounding = "legacy";
  double cubic_coefficient = 0, extrapolation = 0;
  bool exclude_outside = false, antialias = false;

  bool crops() const { return coordinates == "tf_crop_and_resize"; }
};

// One axis to resize. Its scale is a fraction, so that coordinates that follow from sizes are exact.
struct Stretch {
  int axis;
  int64_t from, to = 0;
  double numerator = 1, denominator = 1;
  double crop_start = 0, crop_end = 1;

  double scale() const { return numerator / denominator; }
  double unscaled(double position) const { return position * denominator / numerator; }
  double exact_length() const { return static_cast<double>(from) * numerator / denominator; }
};

Method read_method(const OpNode& node, bool legacy) {
  if (legacy) {
    const std::string_view mode = node.choice("mode", {"nearest", "linear", "bilinear"});
    return {mode == "nearest" ? mode : "linear"};
  }
  return {node.choice("mode", {"nearest", "linear", "cubic"}),
          node.choice("coordinate_transformation_mode",
                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                       "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
          node.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
          node.real("cubic_coeff_a", -0.75F),
          node.real("extrapolation_value", 0),
          node.flag("exclude_outside"),
          node.flag("antialias")};
}

void apply_scales(std::vector<Stretch>& stretches, const std::vector<double>& scales) {
  require(scales.size() == stretches.size(), "it has {} scales for {} axes", scales.size(), stretches.size());
  for (size_t index = 0; index < scales.size(); ++index) {
    Stretch& stretch = stretches[index];
    stretch.numerator = scales[index];
    require(scales[index] > 0, "the scale {} is out of range", scales[index]);
    require_within_limit(stretch.exact_length() <= kMostElements,
                         "the scale {:g} gives too many elements: a tensor may have at most 2^48",
                         scales[index]);
    // In float32, as the scale is: 10 times 0.7 is to be 7.
    stretch.to =
        scales[index] == 1 ? stretch.from : static_cast<int64_t>(static_cast<float>(stretch.exact_length()));
  }
}

void apply_sizes(std::vector<Stretch>& stretches, const Shape& sizes, std::string_view policy) {
  require(sizes.size() == stretches.size(), "it has {} sizes for {} axes", sizes.size(), stretches.size());
  for (size_t index = 0; index < sizes.size(); ++index) {
    Stretch& stretch = stretches[index];
    stretch.to = sizes[index];
    stretch.numerator = static_cast<double>(stretch.to);
    stretch.denominator = static_cast<double>(std::max<int64_t>(stretch.from, 1));
    require(stretch.to >= 0 && (stretch.from > 0 || stretch.to == 0), "an extent of {} cannot become {}",
            stretch.from, stretch.to);
  }
  if (policy == "stretch" || stretches.empty()) return;
  const auto [least, most] =
      std::minmax_element(stretches.begin(), stretches.end(),
                          [](const Stretch& a, const Stretch& b) { return a.scale() < b.scale(); });
  const Stretch common = policy == "not_larger" ? *least : *most;
  for (Stretch& stretch : stretches) {
    stretch.numerator = common.numerator;
    stretch.denominator = common.denominator;
    stretch.to = std::llround(std::min<double>(stretch.exact_length(), kMostElements));
  }
}

std::vector<Stretch> stretches_of(Value x, const Axes& axes) {
  std::vector<Stretch> stretches;
  for (const int axis : axes) stretches.push_back({axis, x.extent(axis)});
  return stretches;
}

// Where an output position lies among the input's.
double source_coordinate(const Method& method, const Stretch& stretch, double position) {
  const auto last_from = static_cast<double>(stretch.from - 1);
  const auto last_to = static_cast<double>(stretch.to - 1);
  if (method.coordinates == "asymmetric") return stretch.unscaled(position);
  if (method.coordinates == "align_corners") return stretch.to == 1 ? 0 : position * last_from / last_to;
  if (method.crops()) {
    const double span = (stretch.crop_end - stretch.crop_start) * last_from;
    return stretch.crop_start * last_from + (stretch.to == 1 ? span / 2 : position * span / last_to);
  }
  const double center = stretch.unscaled(position + 0.5);
  if (method.coordinates == "tf_half_pixel_for_nn") return center;
  if (method.coordinates == "pytorch_half_pixel" && stretch.to == 1) return 0;
  if (method.coordinates != "half_pixel_symmetric") return center - 0.5;
  return center - 0.5 +
         (static_cast<double>(stretch.from) - stretch.unscaled(static_cast<double>(stretch.to))) / 2;
}

int64_t nearest_position(const Method& method, const Stretch& stretch, double coordinate) {
  // A scale such as 0.6 is stored inexactly, which must not move a coordinate off a tie. So the distance
  // from the pixel's edge is rounded to the scale's precision.
  const bool centered = method.coordinates.find("half_pixel") != std::string_view::npos;
  const double edge = centered ? 0.5 : 0;
  if (stretch.denominator == 1) coordinate = static_cast<float>(coordinate + edge) - edge;

  double position = std::floor(coordinate);
  if (method.rounding == "round_prefer_floor") position = std::ceil(coordinate - 0.5);
  if (method.rounding == "round_prefer_ceil") position = std::floor(coordinate + 0.5);
  if (method.rounding == "ceil" || (method.rounding == "legacy" && stretch.scale() < 1))
    position = std::ceil(coordinate);
  return std::clamp<int64_t>(static_cast<int64_t>(position), 0, stretch.from - 1);
}

double filter_weight(const Method& method, double distance) {
  if (method.mode == "linear") return std::max(1 - distance, 0.0);
  const double a = method.cubic_coefficient;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

// For every output position, one of the input positions that it reads and that one's weight.
struct Tap {
  Shape positions;
  std::vector<double> weights;
};

// Zero times an infinity or NaN is NaN, so it matters which pixels are read with no weight. As in
// onnxruntime, those are the neighbours of a plain interpolation. Any other tap that has no weight at
// `output` reads what the heaviest one does, and takes half of its weight, which is exact.
void reassign_weightless(const Method& method, std::vector<Tap>& taps, size_t output) {
  for (Tap& tap : taps) {
    if (tap.weights[output] != 0) continue;
    Tap& heaviest =
        *std::ranges::max_element(taps, {}, [&](const Tap& each) { return each.weights[output]; });
    const bool is_past_edge = method.mode == "linear" && tap.positions[output] == heaviest.positions[output];
    if (!method.antialias && !is_past_edge) continue;
    tap.positions[output] = heaviest.positions[output];
    tap.weights[output] = heaviest.weights[output] /= 2;
  }
}

std::vector<Tap> filter_taps(const Method& method, const Stretch& stretch,
                             const std::vector<double>& coordinates) {
  const double narrowing = method.antialias ? std::min(stretch.scale(), 1.0) : 1;
  const auto radius = static_cast<int64_t>(std::ceil((method.mode == "linear" ? 1 : 2) / narrowing));
  require_few_parts(2 * radius);
  require_short_table(2 * radius * stretch.to);
  std::vector<Tap> taps(2 * radius);
  for (double coordinate : coordinates) {
    if (method.mode == "linear" && !method.antialias)
      coordinate = std::clamp<double>(coordinate, 0, static_cast<double>(stretch.from - 1));
    int64_t position = static_cast<int64_t>(std::floor(coordinate)) - radius + 1;
    double total = 0;
    for (Tap& tap : taps) {
      const bool excluded = method.exclude_outside && (position < 0 || position >= stretch.from);
      const double distance = std::abs(static_cast<double>(position) - coordinate) * narrowing;
      tap.weights.push_back(excluded ? 0 : filter_weight(method, distance));
      tap.positions.push_back(std::clamp<int64_t>(position++, 0, stretch.from - 1));
      total += tap.weights.back();
    }
    for (Tap& tap : taps) tap.weights.back() /= total;
  }
  std::erase_if(taps, [](const Tap& tap) {
    return std::count(tap.weights.begin(), tap.weights.end(), 0) == tap.weights.size();
  });
  for (size_t output = 0; output < coordinates.size(); ++output) reassign_weightless(method, taps, output);
  return taps;
}

Value resample(Value x, const Method& method, const Stretch& stretch,
               const std::vector<double>& coordinates) {
  if (method.mode == "nearest" || stretch.from <= 1 || stretch.to == 0) {
    Shape positions;
    for (const double coordinate : coordinates)
      positions.push_back(nearest_position(method, stretch, coordinate));
    return take_at(x, positions, stretch.axis);
  }
  const auto weighted = [&](const Tap& tap) {
    const Value weights = constant_vector(*x.builder, x.dtype(), tap.weights);
    return take_at(x, tap.positions, stretch.axis) * along_axis(weights, stretch.axis, x.rank());
  };
  const std::vector<Tap> taps = filter_taps(method, stretch, coordinates);
  if (taps.size() == 1) return take_at(x, taps[0].positions, stretch.axis);
  Value sum = weighted(taps[0]);
  for (size_t index = 1; index < taps.size(); ++index) sum = sum + weighted(taps[index]);
  return sum;
}

Value resize_axis(Value x, const Method& method, const Stretch& stretch) {
  if (stretch.scale() == 1 && stretch.crop_start == 0 && stretch.crop_end == 1) return x;
  require_short_table(stretch.to);
  std::vector<double> coordinates(stretch.to);
  std::vector<double> inside(stretch.to, 1);
  for (int64_t position = 0; position < stretch.to; ++position) {
    coordinates[position] = source_coordinate(method, stretch, static_cast<double>(position));
    const auto rounded = static_cast<float>(coordinates[position]);
    if (method.crops() && !(rounded >= 0 && rounded <= static_cast<float>(stretch.from - 1))) {
      coordinates[position] = inside[position] = 0;
    }
  }
  const Value y = resample(x, method, stretch, coordinates);
  if (std::find(inside.begin(), inside.end(), 0) == inside.end()) return y;
  const Value mask = along_axis(constant_vector(*x.builder, DType::boolean, inside), stretch.axis, x.rank());
  return select(mask, y, scalar_like(y, method.extrapolation));
}

Value resize_axes(Value x, const Method& method, std::vector<Stretch> stretches) {
  std::sort(stretches.begin(), stretches.end(),
            [](const Stretch& a, const Stretch& b) { return a.axis < b.axis; });
  const bool blends_integers = method.mode != "nearest" && !is_float(x.dtype());
  Value y = blends_integers ? cast(x, size_of(x.dtype()) < 4 ? DType::f32 : DType::f64) : x;
  for (const Stretch& stretch : stretches) y = resize_axis(y, method, stretch);
  return blends_integers ? cast(map(Op::round, {y}), x.dtype()) : y;
}

Value upsample(const OpNode& node) {
  const Value x = node.input(0);
  std::vector<Stretch> stretches = stretches_of(x, axes_between(0, x.rank()));
  const auto* scales = node.find<std::vector<float>>("scales");
  apply_scales(stretches,
               scales != nullptr ? std::vector<double>(scales->begin(), scales->end()) : node.known_reals(1));
  return resize_axes(x, read_method(node, true), stretches);
}

Value resize(const OpNode& node) {
  if (node.opset() < 11) return upsample(node);
  const Value x = node.input(0);
  const Method method = read_method(node, false);
  const Shape axes = node.integers("axes", {});
  const std::string_view policy =
      node.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  std::vector<Stretch> stretches =
      stretches_of(x, axes.empty() ? axes_between(0, x.rank()) : resolve_axes(axes, x.rank()));
  if (node.has_input(3) && element_count(node.input(3).shape()) > 0) {
    apply_sizes(stretches, node.known_integers(3), policy);
  } else {
    apply_scales(stretches, node.known_reals(2));
  }
  if (method.crops()) {
    const std::vector<double> region = node.known_reals(1);
    require(region.size() == 2 * stretches.size(), "the region needs a start and an end for each axis");
    for (size_t index = 0; index < stretches.size(); ++index) {
      stretches[index].crop_start = region[index];
      stretches[index].crop_end = region[index + stretches.size()];
    }
  }
  return resize_axes(x, method, stretches);
}

}  // namespace

OpTable resize_ops() { return {{"Resize", resize}, {"Upsample", upsample}}; }

}  // namespace outpace::onnx
