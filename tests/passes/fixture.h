#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "base/compare.h"
#include "passes/optimize.h"
#include "reference/evaluator.h"

namespace outpace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Builds a model, optimizes it, and checks the result against the reference evaluator.
class Model {
 public:
  explicit Model(unsigned seed = 1) : random_(seed) {}

  Builder builder;
  OptimizeOptions options;
  double tolerance = 2e-5;
  Graph result;
  std::vector<RewriteNote> notes;

  Value input(const Tensor& tensor) {
    inputs_.push_back(tensor);
    return builder.input("x" + std::to_string(inputs_.size()), tensor.dtype(), tensor.shape());
  }
  Value input(const Shape& shape) { return input(random_tensor(shape)); }
  Value weights(const Shape& shape) { return builder.constant(random_tensor(shape)); }
  Value number(double value) { return builder.scalar(DType::f32, value); }

  // A convolution of stride one that keeps the size.
  Value convolve(Value x, int64_t filters, int64_t taps = 1) {
    const Shape margin(2, taps / 2);
    return conv(x, weights({filters, x.extent(1), taps, taps}), {{1, 1}, {1, 1}, margin, margin});
  }
  Value biased(Value x) { return x + weights({x.extent(1), 1, 1}); }
  Value batch_norm(Value x) { return biased(x * weights({x.extent(1), 1, 1})); }
  Value linear(Value x, int64_t columns) {
    return matmul(x, weights({x.extent(-1), columns})) + weights({columns});
  }

  // Returns the result's outline.
  std::string optimized(const std::vector<Value>& outputs) {
    for (const Value output : outputs)
      builder.output("y" + std::to_string(builder.graph().outputs.size()), output);
    const Graph original = builder.finish();
    result = optimize(original, options, &notes);
    verify(result);
    const std::vector<Tensor> expected = evaluate(original, inputs_), actual = evaluate(result, inputs_);
    for (size_t index = 0; index < expected.size(); ++index) {
      const Difference error = difference(actual[index], expected[index]);
      EXPECT_TRUE(error.same_shape_and_type && error.relative_l2 <= tolerance)
          << "output " << index << " is off by " << error.relative_l2 << "\n"
          << to_text(original) << to_text(result);
    }
    return outline();
  }

  // The result's nodes that depend on an input, in order: a map by its function, any other by its kind.
  std::string outline() const {
    std::string text;
    std::vector<bool> computed;
    for (const Node& node : result.nodes) {
      const bool reads_input =
          std::ranges::any_of(node.inputs, [&](NodeId id) -> bool { return computed[id]; });
      computed.push_back(reads_input || node.kind == Kind::input);
      if (!reads_input) continue;
      text += text.empty() ? "" : " ";
      text += node.kind == Kind::map ? name_of(node.as<Op>()) : name_of(node.kind);
    }
    return text;
  }

  int64_t count(Kind kind) const { return std::ranges::count(result.nodes, kind, &Node::kind); }

  const Node& first(Kind kind) const {
    return result.nodes.at(std::ranges::find(result.nodes, kind, &Node::kind) - result.nodes.begin());
  }

  std::string why_declined(const std::string& rule) const {
    for (const RewriteNote& note : notes) {
      if (note.rule == rule && !note.declined.empty()) return note.declined;
    }
    return "";
  }

 private:
  Tensor random_tensor(const Shape& shape) {
    Tensor tensor(DType::f32, shape);
    std::uniform_real_distribution<float> uniform(-1, 1);
    std::generate_n(tensor.data<float>(), tensor.size(), [&] { return uniform(random_); });
    return tensor;
  }

  std::mt19937 random_;
  std::vector<Tensor> inputs_;
};

inline Value relu(Value x) { return maximum(x, 0); }
inline Value call(Op op, Value x) { return map(op, {x}); }
inline Value power(Value x, double exponent) {
  return map(Op::pow, {x, x.builder->scalar(x.dtype(), exponent)});
}
inline Value to_nhwc(Value x) { return permute(x, {0, 2, 3, 1}); }
inline Value to_nchw(Value x) { return permute(x, {0, 3, 1, 2}); }

inline Value padded(Value x, const Shape& before, const Shape& after, double fill = 0) {
  return pad(x, before, after, x.builder->scalar(x.dtype(), fill));
}

inline Value pool(Op op, Value x, int64_t taps, int64_t stride) {
  const Value reduced = reduce(op, window(x, {{taps, taps}, {stride, stride}, {1, 1}}), {4, 5});
  return reshape(reduced, permuted(reduced.shape(), {0, 1, 2, 3}));
}

}  // namespace outpace
