#include "passes/quantized_values.h"

#include <algorithm>
#include <cmath>

#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr int kDeepest = 24;
constexpr double kSteps = 255;

bool holds(DType bytes, double number) {
  return number == std::floor(number) && number >= lowest_byte(bytes) &&
         number <= lowest_byte(bytes) + kSteps;
}

class Tracker {
 public:
  explicit Tracker(Rewrite& rewrite) : rewrite_(rewrite) {}

  // Under a maximum, the lowest byte can stand for anything lower.
  std::optional<Dequantized> track(Value value, int depth, bool is_under_max) {
    constexpr int kMostVisits = 256;
    std::optional<Dequantized> found;
    if (depth < kDeepest && ++visits_ < kMostVisits && element_count_of(value) > 0)
      found = value.kind() == Kind::map ? through_map(value, depth + 1, is_under_max)
                                        : through_movement(value, depth + 1, is_under_max);
    if (!found && is_byte(value.dtype())) found = Dequantized{value};
    return found;
  }

 private:
  std::optional<Value> byte_for(const Dequantized& like, Value fill, bool is_under_max) {
    const std::optional<double> number = uniform_number(rewrite_, fill);
    if (!number) return std::nullopt;
    const DType dtype = like.bytes.dtype();
    double steps = *number / like.scale + like.zero_point;
    if (is_under_max && *number == -HUGE_VAL) steps = lowest_byte(dtype);
    return holds(dtype, steps) ? std::optional(fill.builder->scalar(dtype, steps)) : std::nullopt;
  }

  std::optional<Dequantized> through_map(Value value, int depth, bool is_under_max) {
    const Op op = value.node().as<Op>();
    if (op == Op::select) {
      std::optional<Dequantized> kept = track(value.input(1), depth, is_under_max);
      const std::optional<Value> fill = kept ? byte_for(*kept, value.input(2), is_under_max) : std::nullopt;
      if (!fill) return std::nullopt;
      kept->bytes = select(value.input(0), kept->bytes, *fill);
      return kept;
    }
    if (op == Op::cast) return through_cast(value, depth, is_under_max);
    if (value.dtype() != DType::f32 || op < Op::add || op > Op::div) return std::nullopt;
    const std::optional<double> number = uniform_number(rewrite_, value.input(1));
    std::optional<Dequantized> found =
        number && std::isfinite(*number) ? track(value.input(0), depth, false) : std::nullopt;
    if (!found) return std::nullopt;
    if (op == Op::mul || op == Op::div) {
      found->scale = op == Op::mul ? found->scale * *number : found->scale / *number;
      return *number > 0 && std::isnormal(static_cast<float>(found->scale)) ? found : std::nullopt;
    }
    found->zero_point += op == Op::sub ? *number : -*number;
    return found->scale == 1 && *number == std::floor(*number) && std::abs(found->zero_point) <= 2 * kSteps
               ? found
               : std::nullopt;
  }

  // A cast to bytes counts if it neither rounds nor saturates.
  std::optional<Dequantized> through_cast(Value value, int depth, bool is_under_max) {
    const DType from = value.input(0).dtype(), to = value.dtype();
    if (!(is_float(to) || is_byte(to)) || !(is_float(from) || is_byte(from)) || to == DType::f64)
      return std::nullopt;
    std::optional<Dequantized> found = track(value.input(0), depth, is_under_max && is_float(to));
    if (!found || is_float(to)) return found;
    return found->scale == 1 && lowest_byte(found->bytes.dtype()) - found->zero_point == lowest_byte(to)
               ? found
               : std::nullopt;
  }

  std::optional<Dequantized> through_movement(Value value, int depth, bool is_under_max) {
    const Kind kind = value.kind();
    const bool takes_max = kind == Kind::reduce && value.node().as<Reduce>().op == Op::max;
    const bool moves = kind == Kind::reshape || kind == Kind::permute || kind == Kind::broadcast ||
                       kind == Kind::slice || kind == Kind::window || kind == Kind::gather ||
                       kind == Kind::pad || kind == Kind::concat;
    std::optional<Dequantized> found =
        moves || takes_max ? track(value.input(0), depth, is_under_max || takes_max) : std::nullopt;
    if (!found) return std::nullopt;
    Node node = value.node();
    node.dtype = found->bytes.dtype();
    node.inputs[0] = found->bytes.id;
    if (kind == Kind::pad) {
      const std::optional<Value> fill = byte_for(*found, value.input(1), is_under_max);
      if (!fill) return std::nullopt;
      node.inputs[1] = fill->id;
    }
    for (int index = 1; kind == Kind::concat && index < std::ssize(node.inputs); ++index) {
      const std::optional<Dequantized> part = track(value.input(index), depth, is_under_max);
      if (!part || part->bytes.dtype() != node.dtype || part->zero_point != found->zero_point ||
          part->scale != found->scale)
        return std::nullopt;
      node.inputs[index] = part->bytes.id;
    }
    found->bytes = value.builder->add(std::move(node));
    return found;
  }

  Rewrite& rewrite_;
  int visits_ = 0;
};

// Whether a value is computed element by element from a product, a sum or a norm, and so has been rounded in
// an order that ONNX leaves open.
bool follows_product(Value value, int depth = 12) {
  const Kind kind = value.kind();
  if (kind == Kind::conv || kind == Kind::matmul || kind == Kind::norm || kind == Kind::attention ||
      (kind == Kind::reduce && value.node().as<Reduce>().op == Op::add))
    return true;
  if (depth == 0 ||
      (kind != Kind::map && kind != Kind::reshape && kind != Kind::permute && kind != Kind::slice))
    return false;
  return std::ranges::any_of(inputs_of(value),
                             [&](Value input) { return follows_product(input, depth - 1); });
}

// A positive factor, merged into the constants of the sums, products and bounds that make up a value.
Value scaled_within(Rewrite& rewrite, Value value, double factor) {
  if (rewrite.is_constant(value)) return broadcast(compact(value) * factor, value.shape());
  if (value.kind() == Kind::reshape && rewrite.has_one_use(value))
    return reshape(scaled_within(rewrite, value.input(0), factor), value.shape());
  if (is_map(value, Op::mul) && rewrite.is_constant(value.input(1)))
    return value.input(0) * (compact(value.input(1)) * factor);
  if (is_map(value, Op::div) && rewrite.is_constant(value.input(1)))
    return value.input(0) * (factor / compact(value.input(1)));
  const bool distributes =
      is_map(value, Op::add) || is_map(value, Op::sub) || is_map(value, Op::max) || is_map(value, Op::min);
  if (!distributes || !rewrite.has_one_use(value)) return value * factor;
  return remap(value, {scaled_within(rewrite, value.input(0), factor),
                       scaled_within(rewrite, value.input(1), factor)});
}

}  // namespace

Value without_division(Rewrite& rewrite, Value steps) {
  const std::optional<double> scale =
      is_map(steps, Op::div) ? uniform_number(rewrite, steps.input(1)) : std::nullopt;
  const bool may =
      scale && *scale > 0 && std::isnormal(static_cast<float>(1 / *scale)) && follows_product(steps);
  return may ? scaled_within(rewrite, steps.input(0), 1 / *scale) : steps;
}

double lowest_byte(DType dtype) { return dtype == DType::i8 ? -128 : 0; }

std::optional<double> uniform_number(Rewrite& rewrite, Value value) {
  while (value.kind() == Kind::broadcast || value.kind() == Kind::reshape) value = value.input(0);
  if (element_count_of(value) != 1 || !rewrite.is_constant(value)) return std::nullopt;
  return rewrite.fold(value).real_at(0);
}

std::optional<Dequantized> as_dequantized(Rewrite& rewrite, Value value) {
  return Tracker(rewrite).track(value, 0, false);
}

std::optional<DequantizedWeights> as_dequantized_weights(Rewrite& rewrite, Value weights, int axis) {
  if (!rewrite.is_constant(weights)) return std::nullopt;
  if (is_map(weights, Op::cast) && is_float(weights.input(0).dtype()))
    return as_dequantized_weights(rewrite, weights.input(0), axis);
  if (weights.kind() == Kind::permute) {
    const Axes order = attributes_of<Permute>(weights).order;
    std::optional<DequantizedWeights> found = as_dequantized_weights(rewrite, weights.input(0), order[axis]);
    if (!found) return std::nullopt;
    auto& [numbers, zero_point] = found->integers;
    return DequantizedWeights{
        {permute(numbers, order), zero_point ? std::optional(permute(*zero_point, order)) : std::nullopt},
        permute(found->scale, order)};
  }
  if (const std::optional<Dequantized> whole = as_dequantized(rewrite, weights)) {
    const auto number = [&](DType dtype, double value) {
      return reshape(weights.builder->scalar(dtype, value), Shape(weights.rank(), 1));
    };
    return DequantizedWeights{{whole->bytes, number(DType::i32, whole->zero_point)},
                              number(DType::f32, whole->scale)};
  }
  if (!is_map(weights, Op::mul)) return std::nullopt;
  const auto parameter = [&](Value each) -> std::optional<Value> {
    while (each.kind() == Kind::broadcast) each = each.input(0);
    return varies_only_along(each.shape(), axis) ? std::optional(each) : std::nullopt;
  };
  const bool is_shifted = is_map(weights.input(0), Op::sub);
  const Value wide = is_shifted ? weights.input(0).input(0) : weights.input(0);
  const std::optional<Value> scale = parameter(weights.input(1)),
                             zero_point = is_shifted ? parameter(weights.input(0).input(1)) : std::nullopt;
  if (!is_map(wide, Op::cast) || !is_byte(wide.input(0).dtype()) || !scale || (is_shifted && !zero_point))
    return std::nullopt;
  if (zero_point) {
    const Tensor points = rewrite.fold(*zero_point);
    for (int64_t i = 0; i < points.size(); ++i) {
      if (!holds(wide.input(0).dtype(), points.real_at(i))) return std::nullopt;
    }
  }
  return DequantizedWeights{{wide.input(0), zero_point}, cast(*scale, DType::f32)};
}

}  // namespace outpace::passes
