#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/graph.h"

namespace outpace {

class Builder;

// A node of a graph under construction.
struct Value {
  Builder* builder = nullptr;
  NodeId id = -1;

  const Node& node() const;  // valid until the next node is added
  Kind kind() const { return node().kind; }
  DType dtype() const { return node().dtype; }
  Shape shape() const { return node().shape; }
  int rank() const { return node().rank(); }
  int64_t extent(int axis) const;  // a negative axis counts from the end
  Value input(int index) const { return {builder, node().inputs[index]}; }
  bool operator==(const Value&) const = default;
};

// Appends nodes to a graph. Adding a node equal to an earlier one returns the earlier one.
class Builder {
 public:
  Value input(std::string name, DType dtype, Shape shape);
  Value constant(const Tensor& tensor);
  Value scalar(DType dtype, double value);  // rank 0
  Value add(Node node);  // unchecked; the node keeps its own origins and gains the current ones
  void output(std::string name, Value value);

  int add_origin(Origin origin);
  std::vector<int> set_origins(
      std::vector<int> origins);  // of the nodes added from now on; returns the old ones

  const Graph& graph() const { return graph_; }
  Graph finish();   // a copy, without unused nodes
  Graph release();  // the graph itself, whole; the builder is then empty

 private:
  struct Entry {
    uint32_t hash = 0;
    NodeId id = -1;
  };

  void grow_table();

  Graph graph_;
  std::vector<int> origins_;
  std::vector<Entry> by_hash_;  // probed linearly, and at most half full
};

// The functions below check their operands and fail with ErrorKind::invalid_model. Axes are not
// negative. A view that changes nothing returns its operand.

Shape broadcast_shapes(const Shape& left, const Shape& right);  // as NumPy does

Value map(Op op, std::vector<Value> operands);  // broadcasts as NumPy does
Value cast(Value x, DType dtype);
Value bit_cast(Value x, DType dtype);  // between any two numeric types of one width
Value to_float8(Value x);
Value from_float8(Value codes);
Value select(Value condition, Value if_true, Value if_false);
Value reduce(Op op, Value x, Axes axes);
Value mean(Value x, const Axes& axes);
Value gather(Value data, const std::vector<Value>& indices, Axes sources, const Shape& shape);
Value take(Value data, Value indices, int axis);  // ONNX's Gather

Value reshape(Value x, Shape shape);
Value permute(Value x, Axes order);
Value broadcast(Value x, const Shape& shape);  // adds leading axes as NumPy does
Value slice(Value x, Shape starts, Shape steps, Shape shape);
Value slice_axis(Value x, int axis, int64_t start, int64_t count);
Value pad(Value x, Shape before, Shape after, Value fill);
Value concat(const std::vector<Value>& parts, int axis);
Value window(Value x, Window window);
Value prefix(Value length, int64_t extent);
Value append(Value first, Value second, Value start, int axis);

// Both products also multiply uint8 or int8 by int8 weights, which gives int32. Two uint8 operands
// are float8 codes, and give float32.
// NumPy's matmul. With a right operand of rank 2, the node is of rank 2, between reshapes.
Value matmul(Value left, Value right);
Value packed_matmul(Value left, Value codes, Value scales, Value zero_points, PackedWeights packing);
Value conv(Value x, Value weights, Conv conv);
Value softmax(Value x, int axis);
Value norm(Value x, Norm norm);
Value attention(Value query, Value key, Value value, std::optional<Value> bias, Attention attention,
                std::optional<Value> mask = std::nullopt, std::optional<Value> length = std::nullopt);
Value scan(Op op, Value x, int axis);
Value sorted_positions(Value x, bool descending, int64_t count);  // the first `count` of each row
Value scatter(Value data, Value rows, Value updates, std::optional<Op> op);
Value suppress(Value boxes, Value scores, Value floor, Value overlap, Value most, int64_t room_in_a_row);
Value fourier(Value x, Value roots, int64_t frequencies);
Value recurrence(Value driven, Value weights, Value bias, Value states, Value lengths, Recurrence layer);

Value operator+(Value left, Value right);
Value operator-(Value left, Value right);
Value operator*(Value left, Value right);
Value operator/(Value left, Value right);
Value operator+(Value left, double right);
Value operator-(Value left, double right);
Value operator*(Value left, double right);
Value operator/(Value left, double right);
Value operator-(double left, Value right);
Value operator/(double left, Value right);
Value operator-(Value x);
Value maximum(Value x, double bound);
Value minimum(Value x, double bound);

}  // namespace outpace
