#pragma once

#include "engine/examples.h"

// Models whose sizes or branches depend on data, and long loops.
namespace outpace::examples {

inline Tensor whole_number(int64_t value) { return Tensor::of_integers({}, {value}); }
inline Tensor real_number(double value) { return Tensor::of(DType::f32, {}, {value}); }
inline Tensor truth(bool value) { return Tensor::of(DType::boolean, {}, {value ? 1.0 : 0.0}); }

// The first rows of tanh("x" [6, 4] times weights), as many as "x" has positive elements in its first column,
// each plus the last row of the "other" branch, which the count does not need.
inline onnx::Source counted_rows_model(const onnx::Dim& rows = 6) {
  onnx::SourceBuilder model;
  const auto x = model.input("x", DType::f32, {rows, 4});
  const auto features = model.op("Tanh", {model.op("MatMul", {x, model.constant(wave({4, 8}))})});
  const auto column = model.op("Gather", {x, model.constant(whole_number(0))}, {{"axis", int64_t{1}}});
  const auto positive = model.op("Greater", {column, model.constant(real_number(0))});
  const auto count = model.op("ReduceSum", {model.op("Cast", {positive}, {{"to", int64_t{7}}})});
  const auto first = model.op("Slice", {features, model.integers({0}), count});
  const auto other = model.op("MatMul", {x, model.constant(wave({4, 8}, 0.3))});
  model.output("y", model.op("Add", {first, model.op("Gather", {other, model.constant(whole_number(-1))})}));
  return model.finish();
}

inline Tensor with_positive_rows(int64_t count, int64_t rows = 6) {
  Tensor x = wave({rows, 4});
  for (int64_t row = 0; row < rows; ++row) x.data<float>()[row * 4] = row < count ? 1.0F : -1.0F;
  return x;
}

// "x" [2, 4] times weights if its sum is positive, and else its negative.
inline onnx::Source branching_model() {
  onnx::SourceBuilder product(21, "then_"), negative(21, "else_"), model;
  product.output("product", product.op("MatMul", {"x", product.constant(wave({4, 3}))}));
  negative.output("negative", negative.op("Neg", {"x"}));
  const auto sum = model.op("ReduceSum", {model.input("x", DType::f32, {2, 4})});
  model.output("y", model.op("If", {model.op("Greater", {sum, model.constant(real_number(0))})},
                             {{"then_branch", product.subgraph()}, {"else_branch", negative.subgraph()}}));
  return model.finish();
}

// A body that takes "i", "go" and the state, which starts with "total" [2].
inline onnx::SourceBuilder loop_body() {
  onnx::SourceBuilder body(21, "body_");
  body.input("i", DType::i64, {});
  body.input("go", DType::boolean, {});
  body.input("total", DType::f32, {2});
  return body;
}

// Adds i to "x" [2] in iteration i, and collects the totals. With a `limit`, it stops once the first exceeds
// it. With no `trips`, their number is the input "trips".
inline onnx::Source summing_loop(std::optional<int64_t> trips, std::optional<double> limit = std::nullopt) {
  onnx::SourceBuilder body = loop_body(), model;
  const auto next = body.op("Add", {"total", body.op("Cast", {"i"}, {{"to", int64_t{1}}})});
  const auto first = body.op("Gather", {next, body.constant(whole_number(0))});
  body.output("again", limit ? body.op("LessOrEqual", {first, body.constant(real_number(*limit))}) : "go",
              DType::boolean);
  body.output("next", next);
  body.output("shown", next);
  const auto x = model.input("x", DType::f32, {2});
  const auto count = trips ? model.constant(whole_number(*trips)) : model.input("trips", DType::i64, {});
  const auto results =
      model.op_with_outputs(2, "Loop", {count, model.constant(truth(true)), x}, {{"body", body.subgraph()}});
  model.output("last", results[0]);
  model.output("all", results[1]);
  return model.finish();
}

// A while loop with an index of its own. It adds up the columns of "x" [2, length], which it takes with a
// Slice and again from a sequence, and appends each total to another sequence.
inline onnx::Source sequence_loop(int64_t length) {
  onnx::SourceBuilder body = loop_body(), model;
  const auto x = model.input("x", DType::f32, {2, length});
  const auto columns = model.op("SplitToSequence", {x}, {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
  const auto index = body.input("index", DType::i64, {1});
  const auto end = body.op("Add", {index, body.integers({1})});
  const auto sliced =
      body.op("Reshape", {body.op("Slice", {x, index, end, body.integers({1})}), body.integers({2})});
  const auto next = body.op("Sum", {"total", sliced, body.op("SequenceAt", {columns, "i"})});
  body.output("again", body.op("Less", {end, body.integers({length})}), DType::boolean);
  body.output("next", next);
  body.output("next_index", end, DType::i64);
  body.output("longer", body.op("SequenceInsert", {body.input("totals", DType::f32, {}), next}));
  const auto results =
      model.op_with_outputs(3, "Loop",
                            {"", model.constant(truth(true)), model.constant(Tensor::zeros(DType::f32, {2})),
                             model.integers({0}), model.op("SequenceEmpty", {})},
                            {{"body", body.subgraph()}});
  model.output(
      "y", model.op("ConcatFromSequence", {results[2]}, {{"axis", int64_t{1}}, {"new_axis", int64_t{1}}}));
  return model.finish();
}

// Both directions over "x" [length, 2, 3], whose second item ends early.
inline onnx::Source lstm_model(int64_t length) {
  onnx::SourceBuilder model;
  const auto lengths = Tensor::of_integers({2}, {length, length - 7}).converted(DType::i32);
  const auto results = model.op_with_outputs(
      3, "LSTM",
      {model.input("x", DType::f32, {length, 2, 3}), model.constant(wave({2, 16, 3}, 0.9)),
       model.constant(wave({2, 16, 4}, 1.7)), "", model.constant(lengths)},
      {{"direction", std::string("bidirectional")}});
  for (const std::string& name : results) model.output(name, name);
  return model.finish();
}

}  // namespace outpace::examples
