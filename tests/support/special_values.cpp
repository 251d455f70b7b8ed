#include "support/special_values.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "base/error.h"
#include "reference/evaluator.h"

namespace outpace::testing {
namespace {

constexpr double kTracer = NAN;

Tensor copy_of(const Tensor& tensor) {
  return tensor.gathered(tensor.shape(), row_major_strides(tensor.shape()), 0);
}

void put(Tensor& tensor, int64_t index, double value) {
  tensor.set(index, Scalar::of(tensor.dtype(), value));
}

// Runtimes differ on whether a tap that is NaN counts where it meets only padding.
bool holds_filters(const Graph& graph, NodeId input) {
  return std::ranges::any_of(
      graph.nodes, [&](const Node& node) { return node.kind == Kind::conv && node.inputs[1] == input; });
}

// Zeroes the start of the last axis. In `traced`, everything else becomes NaN.
void zero_a_region(Tensor& input, Tensor& traced, std::mt19937& random) {
  const int64_t length = input.shape().empty() ? 1 : input.shape().back();
  const auto zeroed = static_cast<int64_t>(length / 2 + random() % (length / 2 + 1));
  for (int64_t i = 0; i < input.size(); ++i) {
    if (i % length < zeroed) put(input, i, 0);
    put(traced, i, i % length < zeroed ? 0 : kTracer);
  }
}

}  // namespace

SpecialValues::SpecialValues(const Graph& graph, std::vector<Tensor> ordinary, int seed)
    : kind_(seed % 4 < 2 ? Special::not_finite : (seed % 4 == 2 ? Special::outliers : Special::zeros)),
      inputs_(std::move(ordinary)) {
  const std::vector<double> values =
      kind_ == Special::outliers ? std::vector{-9999.0, 1e9} : std::vector<double>{NAN, INFINITY, -INFINITY};
  std::mt19937 random(seed);
  std::vector<Tensor> traced = inputs_;
  for (size_t port = 0; port < inputs_.size(); ++port) {
    if (!is_float(inputs_[port].dtype()) || inputs_[port].size() == 0) continue;
    if (holds_filters(graph, graph.inputs[port].node)) continue;
    Tensor& input = inputs_[port] = copy_of(inputs_[port]);
    traced[port] = copy_of(input);
    if (kind_ == Special::zeros) {
      zero_a_region(input, traced[port], random);
      continue;
    }
    // The first input gets at least one, and most of the others none, or they would cover the outputs.
    for (auto count = port == 0 ? 1 + random() % 3 : random() % 3 / 2; count > 0; --count) {
      const auto index = static_cast<int64_t>(random() % input.size());
      put(input, index, values[random() % values.size()]);
      put(traced[port], index, kTracer);
    }
  }
  expected_ = evaluate(graph, inputs_);
  traced_ = kind_ == Special::not_finite ? expected_ : evaluate(graph, traced);
}

std::string SpecialValues::mismatch(const std::vector<Tensor>& outputs, double tolerance) const {
  for (size_t port = 0; port < expected_.size(); ++port) {
    const Tensor& expected = expected_[port];
    const auto is_untraced = [&](int64_t i) { return traced_[port].real_at(i) == expected.real_at(i); };
    const auto is_judged = [&](int64_t i) { return kind_ != Special::outliers || is_untraced(i); };
    double scale = 1;
    for (int64_t i = 0; i < expected.size(); ++i) {
      if (is_judged(i) && std::isfinite(expected.real_at(i)))
        scale = std::max(scale, std::abs(expected.real_at(i)));
    }
    for (int64_t i = 0; i < expected.size(); ++i) {
      const double wanted = expected.real_at(i), found = outputs.at(port).real_at(i);
      if (!is_judged(i) || found == wanted || (std::isnan(found) && std::isnan(wanted))) continue;
      const bool must_be_exact = kind_ == Special::zeros && wanted == 0 && is_untraced(i);
      if (!must_be_exact && std::abs(found - wanted) <= tolerance * scale) continue;
      return fmt::format("element {} of output {} [{}] is {}, not {}", i, port, to_string(expected.shape()),
                         found, wanted);
    }
  }
  return "";
}

}  // namespace outpace::testing
