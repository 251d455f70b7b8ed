#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/tensor.h"
#include "ir/op.h"

namespace outpace {

using NodeId = int;

// Every node has one result of a concrete shape. Nothing broadcasts implicitly.
enum class Kind : uint8_t {
  input,
  constant,    // Tensor
  map,         // Op; every input has the node's shape
  reduce,      // Reduce
  gather,      // Gather
  reshape,     // row-major
  permute,     // Permute
  broadcast,   // same rank; axes of extent one grow
  slice,       // Slice
  pad,         // Pad; the second input is the rank-0 fill value
  concat,      // Concat
  window,      // Window
  prefix,      // a boolean vector that is true at the positions below its rank-0 int32 input
  append,      // Append
  matmul,      // [batch..., M, K] x [batch..., K, N], with equal batch extents; or PackedWeights
  conv,        // Conv; [N, C, spatial...] with weights [F, C / groups, taps...], and no bias
  softmax,     // Softmax
  norm,        // Norm
  attention,   // Attention
  scan,        // Scan
  sort,        // Sort
  scatter,     // Scatter
  suppress,    // Suppress
  fourier,     // Fourier
  recurrence,  // Recurrence
  custom,      // Custom
};

// Reduces `axes` (ascending) by add, mul, min or max, leaving them with extent one.
struct Reduce {
  Op op;
  Axes axes;
  bool operator==(const Reduce&) const = default;
};

// Reads the first input at computed coordinates. For each of its axes, `sources` names the result
// axis whose coordinate is used, or is kIndexed: the coordinate then comes from the next input, an
// integer tensor of the result's shape. A negative index counts from the end; the rest are clamped.
struct Gather {
  static constexpr int kIndexed = -1;
  Axes sources;
  bool operator==(const Gather&) const = default;
};

// Result axis i is input axis order[i].
struct Permute {
  Axes order;
  bool operator==(const Permute&) const = default;
};

// Per axis, result coordinate i reads starts + i * steps. Steps may be negative.
struct Slice {
  Shape starts, steps;
  bool operator==(const Slice&) const = default;
};

// Per axis, and never negative.
struct Pad {
  Shape before, after;
  bool operator==(const Pad&) const = default;
};

struct Concat {
  int axis;
  bool operator==(const Concat&) const = default;
};

// A concatenation of two parts, in which the second starts at the position that a third input gives. That is
// a rank-0 int32, at most the first part's extent. The elements beyond the second part may be anything.
struct Append {
  int axis;
  bool operator==(const Append&) const = default;
};

// Sliding windows over the last taps.size() axes: [lead..., size...] becomes
// [lead..., position..., tap...], which reads position * stride + tap * dilation. Pooling reduces one.
struct Window {
  Shape taps, strides, dilations;
  bool operator==(const Window&) const = default;
};

// Per spatial axis. Padding is with zeros, and never negative.
struct Conv {
  Shape strides, dilations, pads_before, pads_after;
  int64_t groups = 1;
  bool operator==(const Conv&) const = default;
};

// A product [M, K] x [K, N] whose weights are (code - zero point) * scale. After the left operand come the
// uint8 codes [N / per_byte, K], with neighbouring columns in one byte from the low bits up, and then the
// scales and the uint8 zero points, both [N, blocks].
struct PackedWeights {
  int per_byte;   // 1 or 2
  int64_t block;  // of the depth
  bool operator==(const PackedWeights&) const = default;
};

struct Softmax {
  int axis;
  bool operator==(const Softmax&) const = default;
};

// (x - mean) / sqrt(variance + epsilon) over `axes` (ascending), with no gain or bias.
// Unless `centered`, the mean is taken as zero, which gives RMS normalization.
struct Norm {
  Axes axes;
  double epsilon;
  bool centered = true;
  bool operator==(const Norm&) const = default;
};

// softmax(select(mask, scale * Q K^T, fill) + bias) V over Q [B, H, S, D], K [B, H, T, D] and V [B, H, T, E].
// The bias and the boolean mask, both [B, H, S, T], are optional and follow in that order. Unlike a bias, a
// mask hides whatever a score holds, NaN too. Last may come a length, int32 [1, 1, 1, 1] from 1 to T: the
// keys and values from there on are not read. The planner may append a survey, which changes no result: see
// plan/mask_survey.h.
struct Attention {
  // The rows of the softmax that are zeros instead of NaN. A masked row has only scores of -infinity.
  enum class Zeroed : uint8_t { nothing, masked_rows, nan_rows };

  double scale;
  Zeroed zeroed = Zeroed::nothing;
  std::optional<double> fill;  // set if there is a mask
  bool has_length = false, has_survey = false;

  // Those of a node's operands that it need not have.
  template <typename Operand>
  struct Extras {
    std::optional<Operand> bias, mask, length;
  };
  template <typename Operand>
  Extras<Operand> extras_among(const std::vector<Operand>& operands) const {
    Extras<Operand> extras;
    size_t count = operands.size() - (has_survey ? 1 : 0);
    if (has_length && count > 3) extras.length = operands[--count];
    if (fill && count > 3) extras.mask = operands[--count];
    if (count > 3) extras.bias = operands[3];
    return extras;
  }
  bool operator==(const Attention&) const = default;
};

// The running add, mul, min or max along `axis`, each element included in its own.
struct Scan {
  Op op;
  int axis;
  bool operator==(const Scan&) const = default;
};

// The int64 positions that put each row along the last axis in order, or the first of them if the result's
// rows are shorter. Equal elements keep their order, and NaN is the largest.
struct Sort {
  bool descending;
  bool operator==(const Sort&) const = default;
};

// Data [N, W] with row i of the third input [U, W] put into the row that element i of the second, int64 [U],
// names. Updates apply in order, by add, mul, min or max, or else by replacing. Rows out of range are
// skipped.
struct Scatter {
  std::optional<Op> op;
  bool operator==(const Scatter&) const = default;
};

// Greedy non-maximum suppression of float32 boxes [I, N, 4], which are two opposite corners, by each row of
// the scores [I, C, N]. Three scalars follow: the score that a box must exceed, the intersection over union
// with a better kept box that it must not exceed, and how many a row may keep, as an int64. That is at most
// K, where the int64 result has I * C * K + 1 elements: the row-major positions of the kept scores, by row
// and then best first, then zeros, and last their number.
struct Suppress {
  bool operator==(const Suppress&) const = default;
};

// The forward discrete Fourier transform of each row of float64 [R, N, 1 or 2], which holds real numbers or
// real and imaginary parts. The second input, [N, 2], is exp(-2 pi i k / N). The result [R, F, 2] is the
// first F frequencies.
struct Fourier {
  // Whether it takes this N: one with no prime factor above 7, whose numbers fit a block's shared memory.
  static bool takes(int64_t length);
  bool operator==(const Fourier&) const = default;
};

// All steps of a recurrent layer in float32, for D directions, B sequences of up to T steps, and G gates and
// S states of H units. The inputs are the sequences times their weights, plus that bias, [T, B, D, G * H];
// the recurrent weights [D, G * H, H] and their bias [D, G * H]; the initial states [S, D, B, H]; and the
// int32 lengths [B], which are clamped. The result [T + S, D, B, H] is the hidden state at each step, with
// zeros beyond a length, followed by the last states. Gates are in ONNX's order.
struct Recurrence {
  // A GRU resets its hidden state either before it is multiplied by the candidate's weights, or after.
  enum class Cell : uint8_t { tanh, relu, gru_reset_before, gru_reset_after, lstm };

  Cell cell;
  bool starts_backward;  // a second direction always runs backward

  int gates() const { return cell == Cell::lstm ? 4 : (cell <= Cell::relu ? 1 : 3); }
  int states() const { return cell == Cell::lstm ? 2 : 1; }
  bool runs_backward(int64_t direction) const { return starts_backward || direction > 0; }
  bool operator==(const Recurrence&) const = default;
};

// The inputs that a back end multiplies by 8-bit weights at full speed. Any kind includes float8.
enum class ByteProducts : uint8_t { none, of_unsigned, of_integers, of_any_kind };

// The largest recurrent layers that a back end runs as one step.
struct RecurrenceLimits {
  int64_t units = 0;
  int64_t products = 0;  // in a step, over all sequences and directions

  static constexpr RecurrenceLimits unlimited() { return {INT64_MAX, INT64_MAX}; }
  bool operator==(const RecurrenceLimits&) const = default;
};

class CustomCall;

// One result of a user's operator. The nodes of its other results share `call` and the inputs.
struct Custom {
  std::shared_ptr<const CustomCall> call;
  int result = 0;
  bool operator==(const Custom&) const = default;
};

using Attributes = std::variant<std::monostate, Tensor, Op, Reduce, Gather, Permute, Slice, Pad, Concat,
                                Append, Window, Conv, PackedWeights, Softmax, Norm, Attention, Scan, Sort,
                                Scatter, Suppress, Fourier, Recurrence, Custom>;

struct Node {
  Kind kind;
  DType dtype;
  Shape shape;
  std::vector<NodeId> inputs;
  Attributes attributes;
  std::vector<int> origins;  // ascending indices into Graph::origins

  int rank() const { return static_cast<int>(shape.size()); }
  template <typename T>
  const T& as() const {
    return std::get<T>(attributes);
  }
};

// An ONNX node.
struct Origin {
  std::string name, op_type;
  bool keeps_float32 = false;  // at any precision
};

struct Port {
  std::string name;
  NodeId node;
};

// A node's inputs come before it. An output may be any node, and one node may be several outputs.
struct Graph {
  std::vector<Node> nodes;
  std::vector<Port> inputs, outputs;
  std::vector<Origin> origins;

  const Node& operator[](NodeId id) const { return nodes[id]; }
  int size() const { return static_cast<int>(nodes.size()); }
};

std::string_view name_of(Kind kind);

// For each node, the nodes that read it: ascending, and once each.
std::vector<std::vector<NodeId>> consumers_of(const Graph& graph);

Graph without_unused_nodes(Graph graph);  // those that no output needs; inputs always stay

std::string to_text(const Graph& graph);

// Fails with an internal error that names the first node whose type, shape or attributes are wrong.
void verify(const Graph& graph);

}  // namespace outpace
