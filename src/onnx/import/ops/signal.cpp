#include <cmath>
#include <numbers>

#include "onnx/import/ops/fourier.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Value fourier_transform(const OpNode& node) {
  const Value x = node.input(0);
  int64_t given_axis = node.opset() < 20 ? node.integer("axis", 1) : -2;
  if (node.has_input(2)) given_axis = node.known_integer(2);
  const int axis = resolve_axis(given_axis, x.rank());
  require(axis < x.rank() - 1, "the last axis holds the parts of a number, and cannot be transformed");
  Transform transform = {x.extent(axis), node.flag("inverse"), node.flag("onesided")};
  if (transform.gives_reals()) transform.length = 2 * (transform.length - 1);
  if (node.has_input(1)) transform.length = node.known_integer(1);
  return move_axis(transformed(move_axis(x, axis, x.rank() - 2), transform), x.rank() - 2, axis);
}

Value short_time_transform(const OpNode& node) {
  const Value signal = node.input(0).rank() == 2 ? insert_axis(node.input(0), 2) : node.input(0);
  require_rank(signal, 3, "the signal");
  int64_t length = node.has_input(2) ? node.input(2).extent(0) : signal.extent(1);
  if (node.has_input(3)) length = node.known_integer(3);
  Value frames = move_axis(window(transposed(signal), {{length}, {node.known_integer(1)}, {1}}), 1, 3);
  // Rounded products often cancel exactly in a quiet bin, whose phase a model may then compute as 0 / 0.
  frames = cast(frames, DType::f64);
  if (node.has_input(2)) frames = frames * along_axis(cast(node.input(2), DType::f64), 2, 4);
  return cast(transformed(frames, {length, false, node.flag("onesided", true)}), signal.dtype());
}

Value cosine_window(const OpNode& node, double constant, double first, double second) {
  const int64_t size = node.known_integer(0);
  const auto period = static_cast<double>(node.flag("periodic", true) ? size : size - 1);
  const Value angle = iota(node.builder(), size, 0, 1, DType::f64) * (kTurn / period);
  const Value curve = constant - map(Op::cos, {angle}) * first + map(Op::cos, {angle * 2}) * second;
  return cast(curve, node.dtype("output_datatype", DType::f32));
}

Value hann_window(const OpNode& node) { return cosine_window(node, 0.5, 0.5, 0); }

Value hamming_window(const OpNode& node) {
  if (node.opset() < 29) return cosine_window(node, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(node, node.real("alpha", 0.54F), node.real("beta", 0.46F), 0);
}

Value blackman_window(const OpNode& node) { return cosine_window(node, 0.42, 0.5, 0.08); }

// Triangles whose corners are spectrum bins, evenly spaced on the mel scale.
Value mel_weights(const OpNode& node) {
  const int64_t bands = node.known_integer(0);
  const int64_t length = node.known_integer(1);
  require(bands >= 0 && length >= 0 && node.known_real(2) > 0,
          "the sizes and the sample rate must be positive");
  element_count({bands, length});  // fails before a sum below can overflow
  const auto pitch = [&](int index) { return std::log1p(node.known_real(index) / 700); };
  const Value pitches = iota(node.builder(), bands + 2, 1, 2, DType::f64) *
                            ((pitch(4) - pitch(3)) / static_cast<double>(bands + 2)) +
                        pitch(3);
  const Value hertz = (map(Op::exp, {pitches}) - 1) * 700;
  // The nudge keeps an edge that falls exactly on a bin from being rounded into the one below.
  const Value corners = map(Op::floor, {hertz * static_cast<double>(length + 1) / node.known_real(2) + 1e-9});
  const Value left = slice_axis(corners, 1, 0, bands);
  const Value peak = slice_axis(corners, 1, 1, bands);
  const Value right = slice_axis(corners, 1, 2, bands);

  const Value bin = iota(node.builder(), length / 2 + 1, 0, 2, DType::f64);
  const Value slope = select(less(bin, peak), (bin - left) / (peak - left), (right - bin) / (right - peak));
  return cast(select(equal(bin, peak), scalar_like(bin, 1), maximum(slope, 0)),
              node.dtype("output_datatype", DType::f32));
}

}  // namespace

OpTable signal_ops() {
  return {
      {"BlackmanWindow", blackman_window}, {"DFT", fourier_transform},
      {"HammingWindow", hamming_window},   {"HannWindow", hann_window},
      {"MelWeightMatrix", mel_weights},    {"STFT", short_time_transform},
  };
}

}  // namespace outpace::onnx
