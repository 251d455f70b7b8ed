// Recognizes attention from its last product, walking back through the softmax to the first.

#include <cmath>

#include "passes/factors.h"
#include "passes/pattern.h"
#include "passes/rule.h"
#include "passes/values.h"

namespace outpace::passes {
namespace {

constexpr int64_t kWidestHead = 256;  // beyond this the two products are the better plan
constexpr int kDeepestScores = 10;

// A reshape that only regroups the batch axes.
bool regroups_batch(Value value) {
  if (value.kind() != Kind::reshape || value.rank() < 2 || value.input(0).rank() < 2) return false;
  return value.extent(-1) == value.input(0).extent(-1) && value.extent(-2) == value.input(0).extent(-2);
}

bool is_float_cast(Value value) {
  return is_map(value, Op::cast) && is_float(value.dtype()) && is_float(value.input(0).dtype());
}

// A tensor whose positions from `length` on along one axis are replaced by a number.
struct Truncated {
  Value whole, length;
};

std::optional<Truncated> as_truncated(Value value, int axis_from_end, double fill) {
  if (!is_map(value, Op::select) || number_of(value.input(2)) != fill) return std::nullopt;
  Value keeps = compact(value.input(0));
  if (!varies_only_along(keeps.shape(), value.rank() + axis_from_end)) return std::nullopt;
  while (keeps.kind() == Kind::reshape || keeps.kind() == Kind::permute) keeps = keeps.input(0);
  if (keeps.kind() != Kind::prefix || keeps.extent(0) != value.extent(axis_from_end)) return std::nullopt;
  return Truncated{value.input(1), keeps.input(0)};
}

// Attention reads no value from `length` on, so zeros need not be put there.
Value without_truncation(Value values, Value length) {
  if (regroups_batch(values)) return reshape(without_truncation(values.input(0), length), values.shape());
  const std::optional<Truncated> truncated = as_truncated(values, -2, 0);
  return truncated && truncated->length == length ? truncated->whole : values;
}

struct Probabilities {
  std::optional<Value> length;  // from which they are set to zero
  Value softmax;
  Attention::Zeroed zeroed = Attention::Zeroed::nothing;
  bool used_elsewhere = false;
};

std::optional<Probabilities> find_probabilities(Rewrite& rewrite, Value value) {
  Probabilities found;
  for (int readers = 1;;) {
    found.used_elsewhere |= rewrite.uses(value) != readers;
    if (value.kind() == Kind::softmax) break;
    Capture inner;
    if (regroups_batch(value) || is_float_cast(value)) {
      readers = 1;
      value = value.input(0);
    } else if (const auto truncated = found.length ? std::nullopt : as_truncated(value, -1, 0)) {
      found.length = truncated->length;
      readers = 1;
      value = truncated->whole;
    } else if (is_map(value, Op::select) &&
               match(value, call(Op::select, {call(Op::is_nan, {inner}), 0.0, inner}))) {
      found.zeroed = Attention::Zeroed::nan_rows;
      found.used_elsewhere |= !rewrite.has_one_use(value.input(0));
      readers = 2;
      value = *inner;
    } else {
      return std::nullopt;
    }
  }
  found.softmax = value;
  return found;
}

// select(mask, scale * product, fill) + bias
struct Scores {
  Value product;
  double scale = 1, fill = 0;
  std::optional<Value> bias, mask, length;
};

// Scales as a power of two that they share, and the rest, which enlarges nothing and so cannot overflow.
struct SplitScales {
  double shared;
  Tensor rest;
};

// Nothing if they lie so far apart that the smallest would lose digits in 16 bits.
std::optional<SplitScales> split_scales(const Tensor& scales, bool divides) {
  constexpr double kWidestSpread = 1024;
  double least = HUGE_VAL, most = 0;
  for (int64_t index = 0; index < scales.size(); ++index) {
    const double size = std::abs(divides ? 1 / scales.real_at(index) : scales.real_at(index));
    if (!is_ordinary_factor(size)) return std::nullopt;
    least = std::min(least, size);
    most = std::max(most, size);
  }
  if (most == 0 || most > kWidestSpread * least) return std::nullopt;
  const double shared = std::exp2(std::ceil(std::log2(most)));
  std::vector<double> rest(scales.size());
  for (int64_t index = 0; index < scales.size(); ++index)
    rest[index] = scales.real_at(index) * (divides ? shared : 1 / shared);
  return SplitScales{shared, Tensor::of(scales.dtype(), scales.shape(), rest)};
}

// select(keep, scores, fill). Unless one number serves for all that is hidden, the bias holds the fills.
Scores masked(Scores scores, Value keep, double fill) {
  if (scores.bias || (scores.mask && scores.fill != fill)) {
    const auto number = [&](double value) { return keep.builder->scalar(scores.product.dtype(), value); };
    if (scores.mask && scores.fill != 0) {
      const Value earlier = select(*scores.mask, number(0), number(scores.fill));
      scores.bias = scores.bias ? earlier + *scores.bias : earlier;
    }
    scores.bias = select(keep, scores.bias.value_or(number(0)), number(fill));
    fill = 0;
  }
  scores.mask = scores.mask ? map(Op::bit_and, {*scores.mask, keep}) : keep;
  scores.fill = fill;
  return scores;
}

class ScoreParser {
 public:
  explicit ScoreParser(Rewrite& rewrite) : rewrite_(rewrite) {}

  // `depth` counts the nodes between the value and the softmax.
  std::optional<Scores> parse(Value value, int depth) {
    if (depth >= kDeepestScores || rewrite_.is_constant(value)) return std::nullopt;
    std::optional<Scores> scores = parse_node(value, depth + 1);
    if (scores && !rewrite_.has_one_use(value)) return rewrite_.decline("the scores are used elsewhere");
    return scores;
  }

 private:
  std::optional<Scores> parse_node(Value value, int depth) {
    if (value.kind() == Kind::matmul && multiplies_floats(value)) return Scores{value};
    if (is_map(value, Op::add) || is_map(value, Op::sub)) return parse_sum(value, depth);
    if (is_map(value, Op::mul) || is_map(value, Op::div)) return parse_scaling(value, depth);
    if (is_map(value, Op::select)) return parse_mask(value, depth);
    if (!regroups_batch(value)) return std::nullopt;
    std::optional<Scores> scores = parse(value.input(0), depth);
    if (scores && scores->bias) scores->bias = reshape(*scores->bias, value.shape());
    if (scores && scores->mask) scores->mask = reshape(*scores->mask, value.shape());
    return scores;
  }

  std::optional<Scores> parse_sum(Value sum, int depth) {
    const bool subtracts = is_map(sum, Op::sub);
    for (int side = 0; side < (subtracts ? 1 : 2); ++side) {
      std::optional<Scores> scores = parse(sum.input(side), depth);
      if (!scores) continue;
      const Value term = subtracts ? -sum.input(1) : sum.input(1 - side);
      scores->bias = scores->bias ? *scores->bias + term : term;
      return scores;
    }
    return std::nullopt;
  }

  std::optional<Scores> parse_scaling(Value scaled, int depth) {
    const std::optional<double> number = number_of(scaled.input(1));
    if (!number) return parse_scaling_of_rows(scaled, depth);
    const double factor = is_map(scaled, Op::div) ? 1 / *number : *number;
    std::optional<Scores> scores = parse(scaled.input(0), depth);
    if (!scores) return std::nullopt;
    if (!std::isnormal(factor) || factor < 0) return rewrite_.decline("the scale is not positive and finite");
    scores->scale *= factor;
    scores->fill = Tensor::of(scaled.dtype(), {}, {scores->fill * factor}).real_at(0);
    if (scores->bias) scores->bias = *scores->bias * factor;
    return scores;
  }

  // A scale for each head or query, as in cosine attention, moves to the queries. One that only a run knows
  // could overflow them.
  std::optional<Scores> parse_scaling_of_rows(Value scaled, int depth) {
    for (int side = 0; side < (is_map(scaled, Op::div) ? 1 : 2); ++side) {
      std::optional<Scores> scores = parse(scaled.input(side), depth);
      if (!scores) continue;
      const Value factors = compact(scaled.input(1 - side)), query = scores->product.input(0);
      if (!rewrite_.is_constant(factors)) return rewrite_.decline("the scale is not known at build time");
      if (factors.extent(-1) != 1) return rewrite_.decline("the scale differs from key to key");
      if (scores->bias || scores->mask)
        return rewrite_.decline("a scale for each head or query comes after the bias or mask");
      const std::optional<SplitScales> split = split_scales(rewrite_.fold(factors), is_map(scaled, Op::div));
      if (!split) return rewrite_.decline("the scales are extreme, or lie far apart");
      const Value rest = scaled.builder->constant(split->rest);
      scores->scale *= split->shared;
      Shape rows = scaled.shape();
      rows.back() = query.extent(-1);
      const Value scaled_query = remap(scaled, {query, reshape(broadcast(rest, rows), query.shape())});
      scores->product = matmul(scaled_query, scores->product.input(1));
      return scores;
    }
    return std::nullopt;
  }

  std::optional<Scores> parse_mask(Value selection, int depth) {
    const int kept = number_of(selection.input(1)) ? 2 : 1;
    const std::optional<double> fill = number_of(selection.input(3 - kept));
    const std::optional<Scores> scores = fill ? parse(selection.input(kept), depth) : std::nullopt;
    if (!scores) return std::nullopt;
    return masked(*scores, kept == 1 ? selection.input(0) : map(Op::bit_not, {selection.input(0)}), *fill);
  }

  Rewrite& rewrite_;
};

// Takes positive factors off a query or key, also from under its views.
Scaled without_scale(Value value) {
  if (value.kind() == Kind::reshape || value.kind() == Kind::permute) {
    const auto [base, factor] = without_scale(value.input(0));
    if (value.kind() == Kind::reshape) return {reshape(base, value.shape()), factor};
    return {permute(base, attributes_of<Permute>(value).order), factor};
  }
  const Scaled peeled = peel_factors(value);
  return peeled.factor > 0 ? peeled : Scaled{value};
}

// The batch and head counts: the model's own if a bias, a mask or the query has them, so that no view is
// lost.
Shape batch_and_heads(Value query, const Scores& scores) {
  for (Value value : {scores.bias.value_or(query), scores.mask.value_or(query), query}) {
    while (value.rank() != 4 && regroups_batch(value)) value = value.input(0);
    if (value.rank() == 4) return {value.extent(0), value.extent(1)};
  }
  const int64_t matrices = element_count_of(query) / (query.extent(-1) * query.extent(-2));
  const int64_t heads = query.rank() > 2 ? query.extent(-3) : 1;
  return {matrices / heads, heads};
}

Value build_attention(const Scores& scores, Value values, Attention::Zeroed zeroed) {
  const Scaled query = without_scale(scores.product.input(0)), key = without_scale(scores.product.input(1));
  const Shape lead = batch_and_heads(query.base, scores);
  const auto by_head = [&](Value x) { return reshape(x, {lead[0], lead[1], x.extent(-2), x.extent(-1)}); };
  const std::optional<Value> bias = scores.bias ? Proposal(by_head(*scores.bias)) : std::nullopt;
  const std::optional<Value> mask = scores.mask ? Proposal(by_head(*scores.mask)) : std::nullopt;
  const Attention attributes{scores.scale * query.factor * key.factor, zeroed,
                             mask ? std::optional(scores.fill) : std::nullopt};
  return attention(by_head(query.base), permute(by_head(key.base), {0, 1, 3, 2}), by_head(values), bias,
                   attributes, mask, scores.length);
}

Proposal recognize_attention(Rewrite& rewrite, Value root) {
  if (!multiplies_floats(root)) return std::nullopt;
  const std::optional<Probabilities> probabilities = find_probabilities(rewrite, root.input(0));
  if (!probabilities) return std::nullopt;
  Value logits = probabilities->softmax.input(0);
  Value values = root.input(1);
  std::optional<Value> length;
  if (const auto truncated = as_truncated(logits, -1, -HUGE_VAL); truncated && rewrite.has_one_use(logits)) {
    logits = truncated->whole;
    length = truncated->length;
    values = without_truncation(values, *length);
  }
  if (probabilities->length && probabilities->length != length) return std::nullopt;
  if (is_float_cast(logits) && rewrite.has_one_use(logits)) logits = logits.input(0);
  std::optional<Scores> scores = ScoreParser(rewrite).parse(logits, 0);
  if (!scores || logits.dtype() != root.dtype() || element_count_of(scores->product.input(0)) == 0)
    return std::nullopt;
  if (attributes_of<Softmax>(probabilities->softmax).axis != logits.rank() - 1) {
    return rewrite.decline("the softmax is not over the keys");
  }
  if (probabilities->used_elsewhere) return rewrite.decline("the probabilities are used elsewhere");
  if (std::max(scores->product.input(0).extent(-1), root.extent(-1)) > kWidestHead) {
    return rewrite.decline("a head is wider than " + std::to_string(kWidestHead) + " elements");
  }
  scores->length = length;
  return reshape(build_attention(*scores, values, probabilities->zeroed), root.shape());
}

// `operand` with `group` heads in each batch, unless that would expand what it repeats.
Proposal regrouped(Value operand, int64_t group) {
  const Shape shape{operand.extent(0) * operand.extent(1) / group, group, operand.extent(2),
                    operand.extent(3)};
  const Value source = operand.kind() == Kind::reshape ? operand.input(0) : operand;
  return source.kind() == Kind::broadcast ? reshape_as_broadcast(source, shape) : reshape(operand, shape);
}

// How many neighbouring heads are copies of one, if they are made by merging a repeating axis into the heads.
int64_t repeats_of_heads(Value operand) {
  if (operand.kind() != Kind::reshape || operand.input(0).kind() != Kind::broadcast) return 1;
  for (int64_t group = operand.extent(1); group > 1; --group) {
    const Proposal heads = operand.extent(1) % group == 0 ? regrouped(operand, group) : std::nullopt;
    if (heads && compact(*heads).extent(1) == 1) return group;
  }
  return 1;
}

// With each group of queries as a batch of its own, its keys and values are a broadcast, which is read in
// place.
Proposal share_grouped_heads(Rewrite& rewrite, Value root) {
  const int64_t group = repeats_of_heads(root.input(1));
  if (group == 1 || repeats_of_heads(root.input(2)) != group) return std::nullopt;
  std::vector<Value> operands;
  for (const Value operand : inputs_of(root)) {
    const Proposal grouped = operand.dtype() == DType::i32 ? operand : regrouped(operand, group);
    if (!grouped)
      return rewrite.decline("the bias or mask would have to be repeated for each group of heads");
    operands.push_back(*grouped);
  }
  const auto attributes = attributes_of<Attention>(root);
  const auto [bias, mask, length] = attributes.extras_among(operands);
  return reshape(attention(operands[0], operands[1], operands[2], bias, attributes, mask, length),
                 root.shape());
}

}  // namespace

Family attention_rules() {
  return {"attention",
          {{"recognize-attention", recognize_attention, Roots(Kind::matmul)},
           {"share-grouped-heads", share_grouped_heads, Roots(Kind::attention)}}};
}

}  // namespace outpace::passes
