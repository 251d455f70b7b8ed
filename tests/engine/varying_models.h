#pragma once

#include <numeric>
#include <random>

#include "engine/examples.h"

namespace outpace::examples {

// A seeded model of a few operators on two inputs [batch, 3, height, width], all of whose other sizes vary.
class VaryingModel {
 public:
  explicit VaryingModel(int seed) : random_(seed) {
    const bool named = chance(2);
    const std::vector<onnx::Dim> dims = {"batch", 3, "height", "width"};
    Flow x{model_.input("x", DType::f32, dims), {kVaries, 3, kVaries, kVaries}};
    const std::string y = model_.input("y", DType::f32, named ? dims : std::vector<onnx::Dim>{{}, 3, {}, {}});
    if (chance(2)) x.name = op("Max", {x.name, y});
    for (int64_t count = between(1, 5); count > 0;) {
      if (std::optional<Flow> next = step(x)) {
        x = *next;
        if (--count > 0 && chance(4)) model_.output("tap" + std::to_string(count), x.name);
      }
    }
    model_.output("result", x.name);
  }

  onnx::Source source() const { return model_.finish(); }

 private:
  static constexpr int64_t kVaries = -1;

  struct Flow {
    std::string name;
    Shape shape;
    bool is_exact = true;  // nothing has rounded it, so a comparison gives the same in any kernel
    int64_t rank() const { return std::ssize(shape); }
  };

  int64_t between(int64_t least, int64_t most) {
    return least + static_cast<int64_t>(random_() % (most - least + 1));
  }
  bool chance(int one_in) { return between(1, one_in) == 1; }
  std::string among(const std::vector<std::string>& names) {
    return names[between(0, std::ssize(names) - 1)];
  }
  bool may_grow() { return growths_++ < 2; }

  std::string op(const std::string& type, const std::vector<std::string>& inputs,
                 const onnx::AttributeMap& attributes = {}) {
    return model_.op(type, inputs, attributes);
  }
  std::string list(const Shape& numbers) { return model_.integers(numbers); }
  std::string integer(int64_t number) { return model_.constant(Tensor::of_integers({}, {number})); }
  std::string real(double number) { return model_.constant(Tensor::of(DType::f32, {}, {number})); }
  std::string as_float(const std::string& x) { return op("Cast", {x}, {{"to", int64_t{1}}}); }
  std::string joined(const std::vector<std::string>& parts, int64_t axis = 0) {
    return op("Concat", parts, {{"axis", axis}});
  }
  std::string extents(const Flow& x, int64_t first, int64_t end) {
    return op("Shape", {x.name}, {{"start", first}, {"end", end}});
  }
  std::string extent(const Flow& x, int64_t axis) {
    return op("Gather", {op("Shape", {x.name}), list({axis})});
  }
  std::string transposed(const Flow& x) {
    Shape order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order.back(), order.end()[-2]);
    return op("Transpose", {x.name}, {{"perm", order}});
  }

  static Flow with(Flow x, std::string name, int64_t axis = -1, int64_t extent = kVaries) {
    x.name = std::move(name);
    if (axis >= 0) x.shape[axis] = extent;
    return x;
  }
  static Flow rounded(Flow x) {
    x.is_exact = false;
    return x;
  }

  std::optional<Flow> step(const Flow& x) {
    const int64_t axis = between(0, x.rank() - 1);
    switch (between(0, 13)) {
      case 0: return arithmetic(x, axis);
      case 1: return reduced(x, axis);
      case 2:
      case 3: return reshaped(x, axis);
      case 4: return sliced(x, axis);
      case 5: return concatenated(x, axis);
      case 6: return padded(x, axis);
      case 7: return multiplied(x);
      case 8: return indexed(x, axis);
      case 9: return permuted(x);
      case 10:
      case 11: return x.is_exact ? selected(x, axis) : std::nullopt;
      default: return x.rank() == 4 && x.shape[1] != kVaries ? std::optional(windowed(x)) : std::nullopt;
    }
  }

  Flow arithmetic(const Flow& x, int64_t axis) {
    const std::string bounded = op("Tanh", {x.name});
    switch (between(0, 4)) {
      case 0: return rounded(with(x, op(among({"Softmax", "LogSoftmax"}), {bounded}, {{"axis", axis}})));
      case 1:
        return rounded(with(x, op("CumSum", {bounded, integer(axis)},
                                  {{"reverse", between(0, 1)}, {"exclusive", between(0, 1)}})));
      case 2:
        return rounded(
            with(x, op("Div", {op("Add", {bounded, real(2)}), op("Sqrt", {as_float(extent(x, axis))})})));
      case 3:
        return x.rank() < 2
                   ? x
                   : with(x, op("Trilu", {x.name, op("Squeeze", {op("Sub", {extent(x, axis), list({3})})})}));
      default: return rounded(with(x, op("Where", {op("IsNaN", {bounded}), real(5), op("Exp", {bounded})})));
    }
  }

  Flow reduced(const Flow& x, int64_t axis) {
    const std::string type =
        among({"ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceLogSumExp"});
    if (x.is_exact && chance(4))
      return with(x, as_float(op(among({"ArgMax", "ArgMin"}), {x.name}, {{"axis", axis}})), axis, 1);
    const std::string total = op(type, {x.name, chance(2) || axis == 0 ? list({axis}) : list({0, axis})});
    return rounded(with(x, op("Add", {x.name, total})));
  }

  // These mix an axis that varies with another.
  std::optional<Flow> reshaped(const Flow& x, int64_t axis) {
    if (axis + 1 == x.rank()) return std::nullopt;
    const std::string before = extents(x, 0, axis), after = extents(x, axis + 2, x.rank());
    const std::string first = extent(x, axis), second = extent(x, axis + 1);
    const auto to = [&](const std::string& data, const std::string& middle) {
      return op("Reshape", {data, joined({before, middle, after})}, {{"allowzero", int64_t{1}}});
    };
    Flow y = with(x, "", axis);
    y.shape[axis + 1] = kVaries;
    switch (between(0, 3)) {
      case 0: return with(y, to(x.name, joined({second, first})));
      case 1: return with(y, to(x.name, list({2, -1})), axis, 2);
      case 2:
        return rounded(with(x, to(op("Softmax", {to(x.name, op("Mul", {first, second}))}, {{"axis", axis}}),
                                  joined({first, second}))));
      default: y.shape.erase(y.shape.begin() + axis); return with(y, to(x.name, list({-1})));
    }
  }

  Flow sliced(const Flow& x, int64_t axis) {
    const int64_t step = chance(2) ? 1 : (chance(2) ? between(2, 3) : -between(1, 2));
    const auto bound = [&](int64_t far) {
      if (chance(3)) return op("Div", {extent(x, axis), list({between(2, 3)})});
      return list({chance(2) ? far : between(-3, 3)});
    };
    const std::string start = bound(step > 0 ? 0 : -1), end = bound(step > 0 ? INT64_MAX : INT64_MIN);
    return with(x, op("Slice", {x.name, start, end, list({axis}), list({step})}), axis);
  }

  std::optional<Flow> concatenated(const Flow& x, int64_t axis) {
    if (!may_grow()) return std::nullopt;
    if (chance(4)) {
      Shape repeats(x.rank(), 1);
      repeats[axis] = 2;
      return with(x, op("Tile", {x.name, list(repeats)}), axis);
    }
    const std::string shape =
        joined({extents(x, 0, axis), list({between(1, 2)}), extents(x, axis + 1, x.rank())});
    std::vector<std::string> parts = {
        x.name, chance(2) ? op("ConstantOfShape", {shape}) : op("Expand", {real(3), shape})};
    if (chance(2)) parts.push_back(sliced(x, axis).name);
    std::shuffle(parts.begin(), parts.end(), random_);
    return with(x, joined(parts, axis), axis);
  }

  Flow padded(const Flow& x, int64_t axis) {
    const auto amount = [&] {
      return chance(3) ? op("Mod", {extent(x, axis), list({3})}) : list({between(-1, 3)});
    };
    const std::string before = amount(), after = amount();
    return with(x,
                op("Pad", {x.name, joined({before, after}), real(0.5), list({axis})},
                   {{"mode", among({"constant", "constant", "reflect", "edge", "wrap"})}}),
                axis);
  }

  std::optional<Flow> multiplied(const Flow& x) {
    if (x.rank() < 3 || !may_grow()) return std::nullopt;
    const Flow bounded = rounded(with(x, op("Tanh", {x.name})));
    const std::string scores = op("MatMul", {bounded.name, transposed(bounded)});
    if (chance(3)) return with(bounded, scores, x.rank() - 1, x.shape.end()[-2]);
    const std::string biased =
        chance(2) ? scores : op("Add", {scores, op("ReduceMax", {transposed(bounded), list({-2})})});
    return with(bounded, op("MatMul", {op("Softmax", {biased}), bounded.name}));
  }

  std::optional<Flow> indexed(const Flow& x, int64_t axis) {
    const int64_t kind = between(0, 4);
    if (kind == 0)
      return with(x, op("Gather", {x.name, list({between(-2, 2), 0})}, {{"axis", axis}}), axis, 2);
    if (kind == 1) {
      const std::string count = op("Squeeze", {extent(x, axis)});
      const std::string positions = op("Range", {integer(between(0, 1)), count, integer(between(1, 2))});
      return with(x,
                  op("Gather", {x.name, chance(2) ? positions : op("Sub", {integer(-1), positions})},
                     {{"axis", axis}}),
                  axis);
    }
    if (!x.is_exact) return std::nullopt;
    if (kind == 2) {
      const std::string best = op("ArgMax", {x.name}, {{"axis", axis}});
      return with(x, op("GatherElements", {x.name, best}, {{"axis", axis}}), axis, 1);
    }
    const std::string places = op("Transpose", {op("NonZero", {op("Greater", {x.name, real(0.5)})})});
    const std::string picked = op("GatherND", {x.name, places});
    return kind == 3 ? Flow{picked, {kVaries}}
                     : with(x, op("ScatterND", {x.name, places, op("Neg", {picked})}));
  }

  // These pick a number of elements that depends on the data, and is often zero.
  std::optional<Flow> selected(const Flow& x, int64_t axis) {
    Shape others;
    for (int64_t other = 0; other < x.rank(); ++other) {
      if (other != axis) others.push_back(other);
    }
    const std::string peaks =
        others.empty() ? x.name : op("ReduceMax", {x.name, list(others)}, {{"keepdims", int64_t{0}}});
    const std::string mask = op("Greater", {peaks, real(chance(2) ? 0.5 : 0.999)});
    switch (between(0, 4)) {
      case 0: return with(x, op("Compress", {x.name, mask}, {{"axis", axis}}), axis);
      case 1: {
        const std::string count = op("Min", {extent(x, axis), list({between(1, 6)})});
        return with(x,
                    model_.op_with_outputs(2, "TopK", {x.name, count},
                                           {{"axis", axis}, {"largest", between(0, 1)}})[0],
                    axis);
      }
      case 2: {
        const std::string places = op("Reshape", {op("NonZero", {mask}), list({-1})});
        const std::string picked = op("Gather", {x.name, places}, {{"axis", axis}});
        Shape column(x.rank(), 1);
        column[axis] = -1;
        const std::string indices =
            op("Expand", {op("Reshape", {places, list(column)}), op("Shape", {picked})});
        return with(x, op("ScatterElements", {x.name, indices, op("Neg", {picked})}, {{"axis", axis}}));
      }
      case 3:
        return with(
            x, op("Gather", {x.name, op("Reshape", {op("NonZero", {mask}), list({-1})})}, {{"axis", axis}}),
            axis);
      default: {
        // Boxes of one size in a row, whose overlaps are far from the threshold.
        const std::string places = as_float(op("Range", {integer(0), op("Size", {peaks}), integer(1)}));
        const std::string boxes =
            op("Add", {op("Mul", {op("Reshape", {places, list({1, -1, 1})}),
                                  model_.constant(Tensor::of(DType::f32, {4}, {1, 0, 1, 0}))}),
                       model_.constant(Tensor::of(DType::f32, {4}, {0, 0, 4, 1}))});
        const std::string triples = op("NonMaxSuppression", {boxes, op("Reshape", {peaks, list({1, 1, -1})}),
                                                             list({between(1, 9)}), real(0.5), real(0.9)});
        return with(x,
                    op("Gather", {x.name, op("Gather", {triples, integer(2)}, {{"axis", int64_t{1}}})},
                       {{"axis", axis}}),
                    axis);
      }
    }
  }

  Flow permuted(const Flow& x) {
    Shape order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    std::shuffle(order.begin(), order.end(), random_);
    Flow y = with(x, op("Transpose", {x.name}, {{"perm", order}}));
    for (size_t axis = 0; axis < order.size(); ++axis) y.shape[axis] = x.shape[order[axis]];
    return y;
  }

  Flow windowed(const Flow& x) {
    const int64_t channels = x.shape[1], taps = between(1, 3), stride = between(1, 2);
    onnx::AttributeMap window = {
        {"kernel_shape", Shape{taps, 3}},
        {"strides", Shape{stride, 1}},
        {"pads", Shape{between(0, taps - 1), between(0, 2), between(0, taps - 1), between(0, 2)}}};
    const Flow y{"", {x.shape[0], channels, kVaries, kVaries}, false};
    const auto weights = [&] { return model_.constant(wave({channels, channels, taps, 3})); };
    const std::string by_channel = model_.constant(wave({channels}, 1.3));
    const int64_t kind = between(0, 9);
    if (chance(4)) {
      window.erase("pads");
      window["auto_pad"] = among({"SAME_UPPER", "SAME_LOWER"});
    } else if (kind < 2) {
      window["ceil_mode"] = between(0, 1);
    }
    switch (kind) {
      case 5:
        return with(y, op("GroupNormalization", {op("Tanh", {x.name}), by_channel, by_channel},
                          {{"epsilon", 0.1F}, {"num_groups", int64_t{1}}}));
      case 6: return with(y, resized(x));
      case 7: return sampled(x);
      case 0: return with(y, op("MaxPool", {x.name}, window));
      case 1:
        window["count_include_pad"] = between(0, 1);
        return with(y, op("AveragePool", {x.name}, window));
      case 2: return with(y, op("ConvTranspose", {x.name, weights(), by_channel}, window));
      case 3:
        return with(y, op("InstanceNormalization", {op("Tanh", {x.name}), by_channel, by_channel},
                          {{"epsilon", 0.1F}}));
      case 4: return with(y, resized(x));
      default: return with(y, op("Conv", {x.name, weights(), by_channel}, window));
    }
  }

  Flow sampled(const Flow& x) {
    if (chance(2)) {
      const std::string regions =
          model_.constant(Tensor::of(DType::f32, {2, 4}, {0.3, 1.1, 8.7, 5.2, 2.2, 0.6, 35.1, 30.4}));
      const onnx::AttributeMap bins = {
          {"output_height", int64_t{3}}, {"output_width", int64_t{2}}, {"sampling_ratio", between(0, 2)}};
      return {op("RoiAlign", {x.name, regions, list({0, 0})}, bins), {2, x.shape[1], 3, 2}, false};
    }
    const std::string channel =
        op("Sin", {op("Transpose", {op("ReduceMax", {x.name, list({1})})}, {{"perm", Shape{0, 2, 3, 1}}})});
    const std::string grid = op("Mul", {channel, model_.constant(Tensor::of(DType::f32, {2}, {1.2, -1.1}))});
    const onnx::AttributeMap method = {{"mode", among({"linear", "cubic"})},
                                       {"padding_mode", among({"zeros", "border", "reflection"})},
                                       {"align_corners", between(0, 1)}};
    return rounded(with(x, op("GridSample", {x.name, grid}, method)));
  }

  std::string resized(const Flow& x) {
    const onnx::AttributeMap method = {
        {"mode", among({"nearest", "linear", "cubic"})},
        {"coordinate_transformation_mode",
         among({"half_pixel", "asymmetric", "pytorch_half_pixel", "half_pixel_symmetric", "align_corners"})},
        {"nearest_mode", among({"floor", "ceil", "round_prefer_floor", "round_prefer_ceil"})}};
    const std::string scales = model_.constant(
        Tensor::of(DType::f32, {4}, {1, 1, chance(2) ? static_cast<double>(between(1, 7)) / 4 : 2, 1}));
    if (chance(2)) return op("Resize", {x.name, "", scales}, method);
    const std::string sizes = op("Floor", {op("Mul", {as_float(op("Shape", {x.name})), scales})});
    return op("Resize", {x.name, "", "", op("Cast", {sizes}, {{"to", int64_t{7}}})}, method);
  }

  std::mt19937 random_;
  onnx::SourceBuilder model_;
  int growths_ = 0;
};

}  // namespace outpace::examples
