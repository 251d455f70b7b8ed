#include <algorithm>

#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

// How often each of `grams` [gram, token] occurs in each row of `tokens`, with any permitted spacing.
Value occurrences(Value tokens, Value grams, int64_t most_skipped) {
  const int64_t length = grams.extent(1);
  Value counts = filled(*tokens.builder, DType::f32, {tokens.extent(0), grams.extent(0)}, 0);
  if (length > 1) require_few_parts(std::min(most_skipped, tokens.extent(1) / (length - 1)));
  for (int64_t skipped = 0; skipped <= (length == 1 ? 0 : most_skipped); ++skipped) {
    if ((length - 1) * (skipped + 1) >= tokens.extent(1)) break;
    const Value runs = insert_axis(window(tokens, {{length}, {1}, {skipped + 1}}), 1);
    const Value matches = reduce(Op::min, equal(runs, insert_axis(grams, 1)), {3});
    counts = counts + drop_axes(reduce(Op::add, cast(matches, DType::f32), {2}), {2, 3});
  }
  return counts;
}

// [row, gram of the pool]
Value pool_counts(const OpNode& node, Value tokens) {
  const Shape& pool = node.required<Shape>("pool_int64s");
  const Shape starts = joined({node.required<Shape>("ngram_counts"), {std::ssize(pool)}});
  const int64_t shortest = node.required<int64_t>("min_gram_length");
  const int64_t longest = node.required<int64_t>("max_gram_length");
  const int64_t most_skipped = node.required<int64_t>("max_skip_count");
  std::vector<Value> parts;
  for (int64_t length = 1; length < starts.size(); ++length) {
    const int64_t first = starts[length - 1], end = starts[length];
    require(first >= 0 && first <= end && end <= std::ssize(pool) && (end - first) % length == 0,
            "ngram_counts does not fit the pool");
    const Value grams = reshape(integer_vector(node.builder(), {pool.begin() + first, pool.begin() + end}),
                                {(end - first) / length, length});
    const bool is_counted = length >= shortest && length <= longest;
    parts.push_back(occurrences(is_counted ? tokens : slice_axis(tokens, 1, 0, 0), grams, most_skipped));
  }
  return concat(parts, 1);
}

// Puts each gram's count in its column. The other columns are zero.
Value in_columns(Value counts, const Shape& columns) {
  const int64_t grams = counts.extent(1);
  require(columns.size() == grams && grams > 0 && std::ranges::min(columns) >= 0,
          "ngram_indexes does not fit the pool");
  require_short_table(std::ranges::max(columns));
  Shape sources(std::ranges::max(columns) + 1, grams);
  for (int64_t gram = 0; gram < grams; ++gram) {
    if (sources[columns[gram]] != grams) refuse("two n-grams share the column {}", columns[gram]);
    sources[columns[gram]] = gram;
  }
  return take_at(pad_axis(counts, 1, 0, 1), sources, 1);
}

Value count_ngrams(const OpNode& node) {
  const Value x = node.input(0);
  require(x.rank() == 1 || x.rank() == 2, "the input must be of rank 1 or 2");
  const Value tokens = as_matrix(cast(x, DType::i64), x.rank() - 1);
  Value y = in_columns(pool_counts(node, tokens), node.required<Shape>("ngram_indexes"));
  const std::string_view mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == "IDF") y = minimum(y, 1);
  const auto* weights = node.find<std::vector<float>>("weights");
  if (mode != "TF" && weights != nullptr && !weights->empty())
    y = y * constant_vector(node.builder(), DType::f32, {weights->begin(), weights->end()});
  return x.rank() == 1 ? drop_axes(y, {0}) : y;
}

}  // namespace

OpTable ngram_ops() { return {{"TfIdfVectorizer", count_ngrams}}; }

}  // namespace outpace::onnx
