#include <cmath>

#include "base/error.h"
#include "support/case_builder.h"

namespace outpace::testing {
namespace {

constexpr double kTolerance = 1e-5;

EdgeCase empty_maps_and_views() {
  CaseBuilder make;
  const Value x = make.input({2, 0, 3}), full = make.input({2, 4, 3});
  return make.finish(
      "empty maps and views",
      {x + make.constant({3}), permute(x, {2, 0, 1}), reshape(x, {0, 6}), slice_axis(full, 1, 2, 0),
       broadcast(make.input({1, 3}), {0, 3}), softmax(x, 1), softmax(x, 2), norm(x, {{1}, 1e-5}),
       reduce(Op::add, x, {2}), take(full, make.input({0}, DType::i64), 1), window(x, {{2}, {1}, {1}})},
      kTolerance);
}

EdgeCase only_empty_tensors() {
  CaseBuilder make;
  return make.finish("only empty tensors", {-make.input({0})}, 0);
}

EdgeCase elements_from_empty_tensors() {
  CaseBuilder make;
  const Value x = make.input({2, 0, 3}), full = make.input({2, 4, 3});
  return make.finish("elements from empty tensors",
                     {reduce(Op::add, x, {1}), reduce(Op::mul, x, {0, 1}), reduce(Op::max, x, {1}),
                      reduce(Op::min, cast(x, DType::i32), {1}), concat({x, -full, x * 2.0}, 1),
                      pad(x, {0, 1, 0}, {0, 2, 1}, make.scalar(7))},
                     0);
}

// On a GPU, each computes the norm or the gate before it.
EdgeCase products_of_a_few_rows() {
  CaseBuilder make;
  const auto projected = [&](Value x, int64_t width) {
    return matmul(x, make.constant({x.extent(-1), width}));
  };
  const Value row = make.input({1, 200}), rows = make.input({3, 72}), normal = norm(rows, {{1}, 1e-5});
  return make.finish("products of a few rows",
                     {projected(norm(row, {{1}, 1e-5, false}), 50), projected(normal, 33),
                      projected(normal, 8) + 1.0, projected(row * make.input({1, 200}), 17),
                      projected(norm(make.input({2, 37}), {{1}, 1e-5, false}) * make.input({37}), 24)},
                     kTolerance);
}

EdgeCase empty_products() {
  CaseBuilder make;
  return make.finish(
      "empty products",
      {matmul(make.input({0, 8}), make.constant({8, 16})), matmul(make.input({4, 8}), make.constant({8, 0})),
       matmul(make.input({4, 0}), make.constant({0, 16})) + make.constant({16}),
       matmul(make.input({0, 4, 8}), make.input({0, 8, 4}))},
      kTolerance);
}

EdgeCase empty_convolutions() {
  CaseBuilder make;
  return make.finish(
      "empty convolutions",
      {same_conv(make.input({0, 8, 5, 5}), make.constant({8, 8, 3, 3})),
       same_conv(make.input({1, 8, 5, 5}), make.constant({0, 8, 3, 3})),
       same_conv(make.input({1, 0, 5, 5}), make.constant({8, 0, 3, 3})) + 1.0,
       conv(make.input({1, 8, 0, 5}), make.constant({8, 8, 1, 1}), {{1, 1}, {1, 1}, {1, 0}, {1, 0}})},
      kTolerance);
}

EdgeCase empty_attention() {
  CaseBuilder make;
  const Value none = make.input({1, 2, 0, 8}), some = make.input({1, 2, 4, 8}),
              flat = make.input({1, 2, 4, 0});
  return make.finish("empty attention",
                     {attention(none, some, some, {}, {0.5}), attention(some, none, none, {}, {0.5}),
                      attention(flat, flat, some, {}, {0.5}), attention(some, some, flat, {}, {0.5})},
                     kTolerance);
}

EdgeCase outputs_that_are_inputs() {
  CaseBuilder make;
  const Value x = make.input({3, 8}), flags = make.input({5}, DType::boolean);
  make.input({4});  // never read
  return make.finish("outputs that are inputs", {x, -x, x, reshape(x, {24}), flags}, 0);
}

EdgeCase repeated_outputs() {
  CaseBuilder make;
  const Value product = matmul(make.input({5, 16}), make.constant({16, 8})), negated = -product;
  const Value joined = concat({product, negated, product}, 1), total = reduce(Op::add, joined, {1});
  return make.finish("one node as several outputs",
                     {product, product, negated, negated, joined, joined, total, total}, kTolerance);
}

EdgeCase constant_outputs() {
  CaseBuilder make;
  const Value table = make.constant({3, 5});
  return make.finish("constant outputs and no input",
                     {table, permute(table, {1, 0}), make.scalar(1e30), make.constant({4}, DType::i64),
                      broadcast(make.scalar(1, DType::boolean), {2, 3})},
                     0);
}

EdgeCase rank_zero() {
  CaseBuilder make;
  const Value x = make.input(Shape{}), row = make.input({40});
  const Value index = make.input(Tensor::of_integers({}, {-2}));
  return make.finish(
      "rank-0 tensors",
      {x, x * x + 1.0, row * x, reshape(reduce(Op::add, row, {0}), {}) - x, take(row, index, 0),
       map(Op::less, {x, make.scalar(0)}), pad(row, {2}, {1}, x), reduce(Op::max, x, {})},
      kTolerance);
}

EdgeCase integer_model(DType dtype) {
  CaseBuilder make;
  const DType of_weights = is_byte(dtype) ? DType::i8 : dtype;
  const Value x = make.input({1, 4, 6, 6}, dtype);
  const Value features =
      cast(same_conv(x, make.constant({8, 4, 3, 3}, of_weights)), dtype) + make.constant({8, 1, 1}, dtype);
  const Value pooled = reduce(Op::max, window(features, {{2, 2}, {2, 2}, {1, 1}}), {4, 5});
  const Value rows = concat({reshape(pooled, {8, 9}), make.input({8, 7}, dtype)}, 1);
  return make.finish(fmt::format("a model in {}", name_of(dtype)),
                     {cast(matmul(rows, make.constant({16, 5}, of_weights)), dtype) / 3.0,
                      take(make.constant({30, 3}), make.input({2, 5}, dtype), 0)},
                     0);
}

EdgeCase boolean_model() {
  CaseBuilder make;
  const Value x = make.input({6, 24}), mask = make.input({6, 24}, DType::boolean);
  const Value both = map(Op::bit_and, {mask, map(Op::less, {x, make.scalar(0)})});
  const Value any = reduce(Op::max, both, {1});
  return make.finish("a model of booleans",
                     {permute(both, {1, 0}), select(any, x, -x), concat({both, any}, 1),
                      pad(mask, {1, 0}, {0, 3}, make.scalar(1, DType::boolean)),
                      reduce(Op::add, cast(both, DType::i64), {0, 1})},
                     0);
}

// Indices beyond either end are clamped, whatever their type.
EdgeCase wild_indices() {
  CaseBuilder make;
  const Value table = make.input({7, 8});
  std::vector<Value> outputs;
  for (const DType dtype : {DType::i8, DType::i32, DType::u32, DType::i64}) {
    const Value indices = make.input(Tensor::of(dtype, {8}, {0, 6, 7, -1, -7, -8, INFINITY, -INFINITY}));
    outputs.push_back(take(table, indices, 0));
  }
  return make.finish("indices out of range", outputs, 0);
}

EdgeCase float_model(DType dtype) {
  CaseBuilder make;
  const Value x = make.input({1, 8, 4, 4}, dtype);
  const Value mixed = same_conv(x, make.constant({16, 8, 3, 3}, dtype)) * 0.125;
  const Value features = same_conv(maximum(mixed, 0), make.constant({16, 1, 3, 3}, dtype), 16);
  const Value tokens = norm(permute(reshape(features, {16, 16}), {1, 0}), {{1}, 1e-5});
  const Value heads = reshape(matmul(tokens, make.constant({16, 16}, dtype)) * 0.125, {1, 2, 16, 8});
  const Value attended = attention(heads, heads, heads, {}, {0.25});
  return make.finish(fmt::format("a model in {}", name_of(dtype)),
                     {map(Op::gelu, {attended}), softmax(tokens, 1), mean(mixed, {2, 3})},
                     4 * rounding_error_of(dtype));
}

}  // namespace

std::vector<EdgeCase> boundary_cases() {
  return {empty_maps_and_views(),
          only_empty_tensors(),
          elements_from_empty_tensors(),
          empty_products(),
          empty_convolutions(),
          empty_attention(),
          outputs_that_are_inputs(),
          repeated_outputs(),
          constant_outputs(),
          rank_zero(),
          integer_model(DType::u8),
          integer_model(DType::i32),
          integer_model(DType::i64),
          boolean_model(),
          wild_indices(),
          products_of_a_few_rows(),
          float_model(DType::f16),
          float_model(DType::bf16),
          float_model(DType::f64)};
}

}  // namespace outpace::testing
