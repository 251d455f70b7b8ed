#include "ir/typing.h"

#include <algorithm>
#include <functional>

#include "base/error.h"
#include "ir/custom_call.h"

namespace outpace {
namespace {

// Bounds attributes so that the arithmetic on them cannot overflow.
constexpr int64_t kMaxPadding = int64_t{1} << 59;
constexpr int64_t kMaxOrdered = (int64_t{1} << 31) - 1;  // kernels hold positions in 32 bits
constexpr int64_t kMaxWindowStep = int64_t{1} << 31;

bool all_within(const Shape& values, size_t count, int64_t lowest, int64_t highest) {
  return values.size() == count && std::all_of(values.begin(), values.end(), [&](int64_t value) {
           return value >= lowest && value <= highest;
         });
}

class Typer {
 public:
  Typer(const Graph& graph, const Node& node) : graph_(graph), node_(node) {}

  ResultType type() const {
    switch (node_.kind) {
      case Kind::input: require_inputs(0); return {node_.dtype, node_.shape};
      case Kind::constant:
        require_inputs(0);
        return {attribute<Tensor>().dtype(), attribute<Tensor>().shape()};
      case Kind::map: return map();
      case Kind::gather: return gather();
      case Kind::sort: return sort();
      case Kind::scatter: return scatter();
      case Kind::suppress: return suppress();
      case Kind::fourier: return fourier();
      case Kind::recurrence: return recurrence();
      case Kind::custom: return custom();
      case Kind::attention: return attention();
      case Kind::prefix: return prefix();
      case Kind::append: return append();
      default: break;
    }
    require(input_count() > 0, "it needs an operand");
    if ((node_.kind == Kind::conv || node_.kind == Kind::matmul) && is_byte(input(0).dtype)) {
      const DType weights = input(input_count() - 1).dtype;
      const bool is_float8 = weights == DType::u8 && input(0).dtype == DType::u8;
      require(is_float8 || weights == DType::i8, "weights of 8 bits must be signed");
      return {is_float8 ? DType::f32 : DType::i32, shape()};
    }
    if (node_.kind == Kind::matmul && std::holds_alternative<PackedWeights>(node_.attributes))
      return packed_matmul();
    require_same_types(0);
    return {input(0).dtype, shape()};
  }

 private:
  // For the kinds whose inputs and result are all of one type.
  Shape shape() const {
    switch (node_.kind) {
      case Kind::reduce: return reduce();
      case Kind::scan: return scan();
      case Kind::reshape: return reshape();
      case Kind::permute: return permute();
      case Kind::broadcast: return broadcast();
      case Kind::slice: return slice();
      case Kind::pad: return pad();
      case Kind::concat: return joined(input_count(), attribute<Concat>().axis);
      case Kind::window: return window();
      case Kind::matmul: return matmul();
      case Kind::conv: return conv();
      case Kind::softmax: return normalized({attribute<Softmax>().axis});
      default: return normalized(attribute<Norm>().axes);
    }
  }

  int input_count() const { return static_cast<int>(node_.inputs.size()); }
  const Node& input(int index) const { return graph_[node_.inputs[index]]; }

  void require(bool holds, const char* rule) const {
    if (holds) return;
    std::string operands;
    for (int i = 0; i < input_count(); ++i) {
      operands +=
          fmt::format("{} {}[{}]", i == 0 ? " of" : ",", name_of(input(i).dtype), to_string(input(i).shape));
    }
    const Op* op = std::get_if<Op>(&node_.attributes);
    const bool has_target = node_.kind == Kind::gather || node_.kind == Kind::reshape ||
                            node_.kind == Kind::broadcast || node_.kind == Kind::slice;
    fail(ErrorKind::invalid_model, "invalid {}{}{}: {}", op != nullptr ? name_of(*op) : name_of(node_.kind),
         operands, has_target ? " to " + to_string(node_.shape) : "", rule);
  }

  template <typename T>
  const T& attribute() const {
    require(std::holds_alternative<T>(node_.attributes), "it has another kind's attributes");
    return node_.as<T>();
  }

  void require_inputs(int count) const {
    require(input_count() == count, "it has the wrong number of operands");
  }

  void require_same_types(int first) const {
    for (int i = first + 1; i < input_count(); ++i) {
      require(input(i).dtype == input(first).dtype, "the operands must be of one type");
    }
  }

  void require_axes(const Axes& axes) const {
    require(axes.empty() || (axes.front() >= 0 && axes.back() < input(0).rank()), "an axis is out of range");
    require(std::adjacent_find(axes.begin(), axes.end(), std::greater_equal<>()) == axes.end(),
            "the axes must ascend and not repeat");
  }

  void require_combining(Op op) const {
    require(op == Op::add || op == Op::mul || op == Op::min || op == Op::max,
            "it must be by add, mul, min or max");
    require(accepts(op, input(0).dtype), "it is not defined on this type");
  }

  void require_routine_type() const {
    require(routine_type(input(0).dtype) == input(0).dtype, "it is not defined on this type");
  }

  const Shape& only_input_shape() const {
    require_inputs(1);
    return input(0).shape;
  }

  ResultType map() const {
    const Op op = attribute<Op>();
    require_inputs(arity(op));
    const Node& last = input(input_count() - 1);
    require_same_types(op == Op::select ? 1 : 0);
    require(op != Op::select || input(0).dtype == DType::boolean, "the condition must be boolean");
    require(accepts(op, last.dtype), "it is not defined on this type");
    for (int i = 0; i < input_count(); ++i) require(input(i).shape == last.shape, "the shapes must be equal");
    require(op != Op::bit_cast ||
                (is_float(last.dtype) ? node_.dtype == unsigned_like(last.dtype)
                                      : is_float(node_.dtype) && last.dtype == unsigned_like(node_.dtype)),
            "it needs a float and the unsigned integer of its width");
    if (op == Op::to_float8 || op == Op::from_float8)
      return {op == Op::to_float8 ? DType::u8 : DType::f32, last.shape};
    if (is_cast(op)) return {node_.dtype, last.shape};
    const bool tests = op == Op::is_nan || op == Op::equal || op == Op::less || op == Op::less_equal;
    return {tests ? DType::boolean : last.dtype, last.shape};
  }

  ResultType gather() const {
    const Axes& sources = attribute<Gather>().sources;
    require_inputs(1 + static_cast<int>(std::count(sources.begin(), sources.end(), Gather::kIndexed)));
    const Node& data = input(0);
    require(sources.size() == data.rank(), "each axis of the data needs a source");
    const bool empty = element_count(node_.shape) == 0;
    for (int axis = 0; axis < data.rank(); ++axis) {
      const int source = sources[axis];
      require(source >= Gather::kIndexed && source < node_.rank(), "an axis is out of range");
      const int64_t needed = source == Gather::kIndexed ? 1 : node_.shape[source];
      require(empty || needed <= data.shape[axis], "it reads outside the data");
    }
    for (int i = 1; i < input_count(); ++i) {
      require(!is_float(input(i).dtype) && input(i).dtype != DType::boolean, "indices must be integers");
      require(input(i).shape == node_.shape, "indices must have the result's shape");
    }
    return {data.dtype, node_.shape};
  }

  Shape reduce() const {
    const auto& [op, axes] = attribute<Reduce>();
    Shape shape = only_input_shape();
    require_combining(op);
    require_axes(axes);
    for (const int axis : axes) shape[axis] = 1;
    return shape;
  }

  Shape reshape() const {
    require(element_count(only_input_shape()) == element_count(node_.shape), "the element counts differ");
    return node_.shape;
  }

  Shape permute() const {
    const Axes& order = attribute<Permute>().order;
    require(order.size() == only_input_shape().size(), "the order must name every axis");
    Axes sorted = order;
    std::sort(sorted.begin(), sorted.end());
    require_axes(sorted);
    return permuted(input(0).shape, order);
  }

  Shape broadcast() const {
    const Shape& from = only_input_shape();
    require(from.size() == node_.rank(), "the ranks differ");
    for (int axis = 0; axis < node_.rank(); ++axis) {
      require(from[axis] == 1 || from[axis] == node_.shape[axis], "only axes of extent one can grow");
    }
    return node_.shape;
  }

  Shape slice() const {
    const auto& [starts, steps] = attribute<Slice>();
    const Shape& from = only_input_shape();
    require(node_.rank() == from.size() && starts.size() == from.size() && steps.size() == from.size(),
            "each axis needs a start, a step and an extent");
    if (element_count(node_.shape) == 0) return node_.shape;
    for (int axis = 0; axis < node_.rank(); ++axis) {
      int64_t span = 0;
      const bool overflows = __builtin_mul_overflow(node_.shape[axis] - 1, steps[axis], &span);
      require(!overflows && starts[axis] >= 0 && starts[axis] < from[axis] && span >= -starts[axis] &&
                  span < from[axis] - starts[axis],
              "it reads outside its operand");
    }
    return node_.shape;
  }

  Shape padded(Shape shape, const Shape& before, const Shape& after) const {
    require(
        all_within(before, shape.size(), 0, kMaxPadding) && all_within(after, shape.size(), 0, kMaxPadding),
        "each axis needs two paddings, neither negative nor huge");
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] += before[axis] + after[axis];
    return shape;
  }

  Shape pad() const {
    require_inputs(2);
    require(input(1).rank() == 0, "the fill value must be a scalar");
    return padded(input(0).shape, attribute<Pad>().before, attribute<Pad>().after);
  }

  Shape joined(int parts, int axis) const {
    require_axes({axis});
    Shape shape = input(0).shape;
    for (int i = 1; i < parts; ++i) {
      Shape part = input(i).shape;
      require(part.size() == shape.size(), "the ranks differ");
      part[axis] = shape[axis] += part[axis];
      require(part == shape, "the shapes differ along another axis");
      element_count(shape);
    }
    return shape;
  }

  void require_position(const Node& operand, int rank) const {
    require(operand.dtype == DType::i32 && operand.shape == Shape(rank, 1), "a position must be one int32");
  }

  ResultType prefix() const {
    require_inputs(1);
    require_position(input(0), 0);
    require(node_.rank() == 1, "the result must be a vector");
    return {DType::boolean, node_.shape};
  }

  ResultType append() const {
    require_inputs(3);
    require(input(0).dtype == input(1).dtype, "the parts must be of one type");
    require_position(input(2), 0);
    return {input(0).dtype, joined(2, attribute<Append>().axis)};
  }

  // How many windows fit along each axis of `sizes`.
  Shape positions(Shape sizes, const Window& window) const {
    require(all_within(window.taps, sizes.size(), 1, kMaxWindowStep) &&
                all_within(window.strides, sizes.size(), 1, kMaxWindowStep) &&
                all_within(window.dilations, sizes.size(), 1, kMaxWindowStep),
            "each spatial axis needs a positive size, stride and dilation");
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (sizes[axis] == 0) continue;
      const int64_t reach = (window.taps[axis] - 1) * window.dilations[axis] + 1;
      const int64_t room = sizes[axis] - reach + window.strides[axis];
      require(room >= 0, "the window is larger than the padded input");
      sizes[axis] = room / window.strides[axis];
    }
    return sizes;
  }

  Shape window() const {
    const auto& window = attribute<Window>();
    const Shape& from = only_input_shape();
    require(window.taps.size() <= from.size(), "the window has more axes than its operand");
    const auto spatial = from.end() - std::ssize(window.taps);
    const Shape counts = positions({spatial, from.end()}, window);
    Shape shape(from.begin(), spatial);
    shape.insert(shape.end(), counts.begin(), counts.end());
    shape.insert(shape.end(), window.taps.begin(), window.taps.end());
    return shape;
  }

  Shape matmul() const {
    require_inputs(2);
    const Shape& left = input(0).shape;
    const Shape& right = input(1).shape;
    require(accepts(Op::mul, input(0).dtype), "it is not defined on this type");
    require(left.size() >= 2 && left.size() == right.size(), "the operands must be of one rank, at least 2");
    require(std::equal(left.begin(), left.end() - 2, right.begin()), "the batch extents differ");
    require(left.back() == right[right.size() - 2], "the inner extents differ");
    Shape shape = left;
    shape.back() = right.back();
    return shape;
  }

  ResultType packed_matmul() const {
    require_inputs(4);
    const auto [per_byte, block] = attribute<PackedWeights>();
    const Shape &left = input(0).shape, &scales = input(2).shape;
    require(is_float(input(0).dtype) && is_float(input(2).dtype) && input(1).dtype == DType::u8 &&
                input(3).dtype == DType::u8,
            "it is not defined on these types");
    require(left.size() == 2 && scales.size() == 2 && (per_byte == 1 || per_byte == 2) && block > 0 &&
                scales[0] % per_byte == 0 && input(1).shape == Shape{scales[0] / per_byte, left[1]} &&
                scales[1] == ceil_div(left[1], block) && input(3).shape == scales,
            "the shapes do not fit");
    return {input(0).dtype, {left[0], scales[0]}};
  }

  Shape conv() const {
    require_inputs(2);
    const auto& conv = attribute<Conv>();
    const Shape& x = input(0).shape;
    const Shape& weights = input(1).shape;
    require(accepts(Op::mul, input(0).dtype), "it is not defined on this type");
    require(x.size() >= 3 && x.size() == weights.size(), "the operands must be of one rank, at least 3");
    require(conv.groups > 0 && x[1] % conv.groups == 0 && weights[0] % conv.groups == 0,
            "the groups must divide the channels and the filters");
    require(x[1] / conv.groups == weights[1], "the weights are for another number of channels");
    Shape shape = positions(padded({x.begin() + 2, x.end()}, conv.pads_before, conv.pads_after),
                            {{weights.begin() + 2, weights.end()}, conv.strides, conv.dilations});
    shape.insert(shape.begin(), {x[0], weights[0]});
    return shape;
  }

  Shape normalized(const Axes& axes) const {
    require(is_float(input(0).dtype), "it needs floats");
    require_axes(axes);
    return only_input_shape();
  }

  ResultType attention() const {
    const auto& attention = attribute<Attention>();
    const int floats = attention.extras_among(node_.inputs).bias ? 4 : 3;
    const int tensors = attention.fill ? floats + 1 : floats;
    require_inputs(tensors + (attention.has_length ? 1 : 0) + (attention.has_survey ? 1 : 0));
    if (attention.has_length) require_position(input(tensors), 4);
    require(is_float(input(0).dtype), "it needs floats");
    for (int i = 0; i < tensors; ++i) {
      require(input(i).rank() == 4, "the operands must be of rank 4");
      require(input(i).dtype == (i < floats ? input(0).dtype : DType::boolean),
              "the mask must be boolean, and the other operands of one type");
    }
    const Shape& query = input(0).shape;
    const int64_t keys = input(1).shape[2];
    const int64_t width = input(2).shape[3];
    require(input(1).shape == Shape{query[0], query[1], keys, query[3]}, "the keys do not fit the queries");
    require(input(2).shape == Shape{query[0], query[1], keys, width}, "the values do not fit the keys");
    for (int i = 3; i < tensors; ++i) {
      require(input(i).shape == Shape{query[0], query[1], query[2], keys},
              "the bias or the mask does not fit the scores");
    }
    return {input(0).dtype, {query[0], query[1], query[2], width}};
  }

  Shape scan() const {
    require_combining(attribute<Scan>().op);
    require_routine_type();
    require_axes({attribute<Scan>().axis});
    return only_input_shape();
  }

  ResultType sort() const {
    attribute<Sort>();
    const Shape& from = only_input_shape();
    require_routine_type();
    require(!from.empty() && from.size() == node_.rank() &&
                std::equal(from.begin(), from.end() - 1, node_.shape.begin()) &&
                node_.shape.back() <= from.back(),
            "it gives at most the positions that each row has");
    require(from.back() <= kMaxOrdered, "the rows are too long");
    return {DType::i64, node_.shape};
  }

  ResultType scatter() const {
    require_inputs(3);
    if (const std::optional<Op> op = attribute<Scatter>().op) {
      require_combining(*op);
      require_routine_type();
    }
    const Node& data = input(0);
    require(data.rank() == 2 && input(1).rank() == 1 && input(1).dtype == DType::i64,
            "it needs a matrix and a vector of int64 rows");
    require(input(2).dtype == data.dtype && input(2).shape == Shape{input(1).shape[0], data.shape[1]},
            "the updates do not fit the data and the rows");
    require(input(1).shape[0] > 0 && input(1).shape[0] <= kMaxOrdered, "there are no updates, or too many");
    return {data.dtype, data.shape};
  }

  ResultType suppress() const {
    attribute<Suppress>();
    require_inputs(5);
    const Shape& shape = input(1).shape;
    require(shape.size() == 3 && element_count(shape) > 0 && input(0).shape == Shape{shape[0], shape[2], 4},
            "the boxes do not fit the scores");
    for (int index = 0; index < 5; ++index) {
      require(input(index).dtype == (index < 4 ? DType::f32 : DType::i64) &&
                  (index < 2 || input(index).rank() == 0),
              "an input has the wrong type");
    }
    require(node_.rank() == 1 && node_.shape[0] > 1 && (node_.shape[0] - 1) % (shape[0] * shape[1]) == 0,
            "each row needs as much room as the others");
    return {DType::i64, node_.shape};
  }

  ResultType fourier() const {
    attribute<Fourier>();
    require_inputs(2);
    const Shape& shape = input(0).shape;
    require(input(0).dtype == DType::f64 && input(1).dtype == DType::f64, "it needs float64");
    require(shape.size() == 3 && Fourier::takes(shape[1]) && (shape[2] == 1 || shape[2] == 2) &&
                input(1).shape == Shape{shape[1], 2},
            "its inputs do not fit one another");
    require(node_.rank() == 3 && node_.shape[1] <= shape[1], "it has no more frequencies than samples");
    return {DType::f64, {shape[0], node_.shape[1], 2}};
  }

  ResultType recurrence() const {
    const Recurrence layer = attribute<Recurrence>();
    require_inputs(5);
    require(input(0).rank() == 4 && input(3).rank() == 4, "the sequences and the states need four axes");
    const Shape& driven = input(0).shape;
    const int64_t batch = driven[1], directions = driven[2], units = input(3).shape[3];
    const int64_t width = layer.gates() * units;
    require(driven[3] == width && input(1).shape == Shape{directions, width, units} &&
                input(2).shape == Shape{directions, width} &&
                input(3).shape == Shape{layer.states(), directions, batch, units} &&
                input(4).shape == Shape{batch},
            "its inputs do not fit one another");
    require(element_count(driven) > 0, "it has nothing to compute");
    for (int index = 0; index < 5; ++index)
      require(input(index).dtype == (index < 4 ? DType::f32 : DType::i32), "an input has the wrong type");
    return {DType::f32, {driven[0] + layer.states(), directions, batch, units}};
  }

  ResultType custom() const {
    const auto& [call, result] = attribute<Custom>();
    require(call != nullptr && result >= 0 && result < call->result_types.size(),
            "its call has no such result");
    return call->result_types[result];
  }

  const Graph& graph_;
  const Node& node_;
};

}  // namespace

DType routine_type(DType dtype) {
  if (is_float(dtype)) return computed_as(dtype);
  if (size_of(dtype) < 4) return DType::i32;
  return dtype == DType::u32 ? DType::i64 : dtype;
}

ResultType result_type(const Graph& graph, const Node& node) {
  ResultType type = Typer(graph, node).type();
  element_count(type.shape);  // fails on negative and overflowing extents
  return type;
}

}  // namespace outpace
