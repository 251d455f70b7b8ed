#include "support/random_graphs.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <random>

#include "base/compare.h"
#include "ir/builder.h"

namespace outpace::testing {
namespace {

class Maker {
 public:
  explicit Maker(int seed) : random_(seed) {}

  int below(int64_t bound) { return static_cast<int>(random_() % bound); }
  int between(int low, int high) { return low + below(high - low + 1); }
  bool chance(int in) { return below(in) == 0; }
  int one_of(const std::vector<int>& values) { return values[below(std::ssize(values))]; }

  Tensor noise(const Shape& shape, double scale) {
    Tensor tensor(DType::f32, shape);
    std::generate_n(tensor.data<float>(), tensor.size(), [&] { return scale * (below(2001) - 1000) / 1000; });
    return tensor;
  }
  Value input(const Shape& shape) {
    return builder_.input("x" + std::to_string(ports_++), DType::f32, shape);
  }
  Value constant(const Shape& shape, double scale = 1) { return builder_.constant(noise(shape, scale)); }
  Value either(const Shape& shape) { return chance(2) ? input(shape) : constant(shape); }
  Value weights(const Shape& shape, int64_t fan_in) { return constant(shape, 2 / std::sqrt(fan_in)); }
  void output(Value value) { builder_.output("y" + std::to_string(ports_++), value); }
  Graph finish() { return builder_.finish(); }

  Value convolved(Value x, int64_t groups, int64_t filters, int most_taps) {
    Conv geometry{.groups = groups};
    Shape shape = {filters, x.extent(1) / groups};
    for (int axis = 2; axis < x.rank(); ++axis) {
      const int taps = chance(3) ? 1 : between(1, most_taps), dilation = one_of({1, 1, 1, 2, 3});
      const int reach = (taps - 1) * dilation, before = chance(2) ? reach / 2 : below(reach + 1) * below(2);
      shape.push_back(taps);
      geometry.strides.push_back(one_of({1, 1, 1, 2, 3}));
      geometry.dilations.push_back(dilation);
      geometry.pads_before.push_back(before);
      geometry.pads_after.push_back(
          std::max<int64_t>(chance(2) ? before : below(2), reach + 1 - before - x.extent(axis)));
    }
    return conv(x, weights(shape, element_count(shape) / filters), geometry);
  }

  // Ends the graph with what usually follows an anchor.
  Graph finish_with_epilogue(Value y, int channel_axis) {
    Shape per_channel(y.rank(), 1);
    const int64_t channels = per_channel[channel_axis] = y.extent(channel_axis);
    if (!chance(4)) y = y + constant(per_channel);
    if (chance(3)) y = y + input(y.shape());
    if (!chance(3)) y = chance(2) ? maximum(y, 0) : map(Op::gelu, {y});
    if (chance(5) && channels > 1) {
      const int64_t cut = between(1, static_cast<int>(channels) - 1);
      output(slice_axis(y, channel_axis, 0, cut) * 2.0);
      y = slice_axis(y, channel_axis, cut, channels - cut);
    }
    if (chance(4)) y = concat({input(y.shape()), y}, channel_axis);
    // A softmax reads the result from the arena, where it has the layout and type of a real model's.
    output(chance(3) ? y : softmax(y, channel_axis) * static_cast<double>(y.extent(channel_axis)));
    return finish();
  }

  Value reshaped(Value x) {
    Shape shape;
    int64_t rest = element_count(x.shape());
    for (int rank = between(1, 4); rank > 1; --rank) {
      shape.push_back(std::gcd<int64_t>(rest, one_of({1, 2, 3, 4, 6, 8, 12})));
      rest /= shape.back();
    }
    shape.insert(shape.begin() + below(std::ssize(shape) + 1), rest);
    return reshape(x, shape);
  }

  Value permuted(Value x) {
    Axes order(x.rank());
    std::iota(order.begin(), order.end(), 0);
    for (int axis = x.rank() - 1; axis > 0; --axis) std::swap(order[axis], order[below(axis + 1)]);
    return permute(x, order);
  }

  Value sliced(Value x, int axis) {
    Shape starts(x.rank(), 0), steps(x.rank(), 1), shape = x.shape();
    starts[axis] = below(shape[axis]);
    steps[axis] = one_of({1, 1, 1, 2, -1, -2});
    const int64_t room = steps[axis] > 0 ? shape[axis] - 1 - starts[axis] : starts[axis];
    shape[axis] = room / std::abs(steps[axis]) + 1;
    if (chance(2)) shape[axis] = 1 + below(shape[axis]);
    return slice(x, starts, steps, shape);
  }

  Value padded(Value x, int axis) {
    Shape before(x.rank(), 0), after(x.rank(), 0);
    before[axis] = below(3);
    after[axis] = between(1, 2);
    return pad(x, before, after, builder_.scalar(DType::f32, below(2) * 0.5));
  }

  Value pooled(Value x) {
    const int64_t taps = std::min<int64_t>(between(2, 3), x.extent(-1));
    const Value windows = window(x, {{taps}, {between(1, 2)}, {1}});
    Shape shape = windows.shape();
    shape.pop_back();
    return reshape(reduce(chance(2) ? Op::max : Op::add, windows, {x.rank()}), shape);
  }

  Value taken(Value x, int axis) {
    std::vector<int64_t> indices(between(1, 9));
    for (int64_t& index : indices) index = below(2 * x.extent(axis)) - x.extent(axis);
    return take(x, builder_.constant(Tensor::of_integers({std::ssize(indices)}, indices)), axis);
  }

  // Only what is continuous in `x`, since rounding may reorder close elements.
  Value through_routine(Value x, int axis) {
    if (chance(2))
      return chance(2) ? scan(Op::max, x, axis) : scan(Op::add, x, axis) * (1 / std::sqrt(x.extent(axis)));
    if (chance(2)) {
      const Value positions = sorted_positions(x, chance(2), 1 + below(x.extent(-1)));
      Axes sources(x.rank());
      std::iota(sources.begin(), sources.end(), 0);
      sources.back() = Gather::kIndexed;
      return gather(x, {positions}, sources, positions.shape());
    }
    const Value updates = reshape(x, {x.extent(0), element_count(x.shape()) / x.extent(0)});
    std::vector<int64_t> rows(x.extent(0));
    for (int64_t& row : rows) row = between(-1, static_cast<int>(x.extent(0)));
    const Value targets = builder_.constant(Tensor::of_integers({x.extent(0)}, rows));
    const std::optional<Op> op = chance(2) ? std::optional(Op::add) : std::nullopt;
    return reshape(scatter(either(updates.shape()), targets, updates, op), x.shape());
  }

  // An earlier value of this shape if there is one, which is what makes graphs branch and rejoin.
  Value partner(const std::vector<Value>& values, Shape shape) {
    std::vector<Value> fitting;
    std::copy_if(values.begin(), values.end(), std::back_inserter(fitting),
                 [&](Value value) { return value.shape() == shape; });
    return fitting.empty() || chance(5) ? either(shape) : fitting[below(std::ssize(fitting))];
  }

  Value grown(const std::vector<Value>& values) {
    const Value x = values[std::ssize(values) - 1 - below(std::min<int64_t>(std::ssize(values), 3))];
    const int axis = below(x.rank());
    Shape thin = x.shape();
    thin[axis] = 1;
    switch (element_count(x.shape()) > 3000 ? 2 : below(20)) {
      case 0: return reshaped(x);
      case 1: return permuted(x);
      case 2: return sliced(x, axis);
      case 3: return padded(x, axis);
      case 4: return concat({partner(values, x.shape()), x, partner(values, thin)}, axis);
      case 5: return pooled(x);
      case 6: return taken(x, axis);
      case 7: return chance(2) ? mean(x, {axis}) : x - reduce(Op::max, x, {axis});
      case 8: return chance(2) ? softmax(x, axis) : norm(x, {{axis}, 0.1, chance(2)});
      case 9: return map(chance(2) ? Op::tanh : Op::sigmoid, {x});
      case 10: return maximum(x, 0);
      case 11: return x * map(Op::tanh, {partner(values, thin)});
      case 12: return x.rank() < 2 ? x : matmul(x, weights({x.extent(-1), between(1, 20)}, x.extent(-1)));
      case 13:
      case 14: return x.rank() < 3 ? reshaped(x) : convolved(x, 1, one_of({1, 4, 8, 12}), 3);
      case 15: {
        if (x.rank() < 2) return x;
        Shape right = x.shape();
        std::swap(right[x.rank() - 1], right[x.rank() - 2]);
        return matmul(x, partner(values, right)) * (1.0 / static_cast<double>(x.extent(-1)));
      }
      case 16:
        return x.rank() != 4 ? x
                             : attention(x, partner(values, x.shape()), partner(values, x.shape()),
                                         std::nullopt, {0.2});
      case 17:
      case 18: return through_routine(x, axis);
      default: return x + partner(values, x.shape());
    }
  }

 private:
  std::mt19937 random_;
  Builder builder_;
  int ports_ = 0;
};

}  // namespace

Graph random_graph(int seed) {
  Maker make(seed);
  Shape shape(make.between(2, 4));
  for (int64_t& extent : shape) extent = make.one_of({1, 2, 3, 4, 6, 8});
  if (make.chance(2)) shape[make.below(std::ssize(shape))] = make.one_of({16, 19, 24});
  std::vector<Value> values = {make.input(shape)};
  for (int steps = make.between(2, 14); steps > 0; --steps) {
    values.push_back(make.grown(values));
    if (make.chance(8)) make.output(values.back());
  }
  make.output(values.back());
  return make.finish();
}

Graph random_conv(int seed, int scale) {
  Maker make(seed);
  const int64_t groups = make.one_of({1, 1, 1, 1, 2, 3, 8});
  const int64_t channels =
      groups == 1 ? make.one_of({1, 3, 8, 16, 20, 32, 48, 64, 80, 136}) : make.one_of({4, 4, 16, 24, 32, 80});
  Shape shape = {make.between(1, 3), groups * channels};
  for (int spatial = make.one_of({1, 2, 2, 2, 2, 2, 2, 3}); spatial > 0; --spatial)
    shape.push_back(make.between(1, shape.size() == 4 ? 3 : 12));
  shape[2] *= scale;
  return make.finish_with_epilogue(
      make.convolved(make.input(shape), groups, groups * make.one_of({1, 6, 19, 32, 64, 72, 128, 200}), 4),
      1);
}

Graph random_conv_of_many_tiles(int seed) {
  Maker make(seed);
  const int64_t channels = make.one_of({8, 24, 72}), filters = channels > 8 ? 8 : make.one_of({16, 72});
  const Shape taps = {make.one_of({1, 2}), make.one_of({1, 3})};
  const Value weights = make.weights({filters, channels, taps[0], taps[1]}, channels * element_count(taps));
  return make.finish_with_epilogue(conv(make.input({2, channels, 150, 141}), weights,
                                        {{1, 1}, {1, 1}, {0, taps[1] / 2}, {1, taps[1] / 2}}),
                                   1);
}

Graph random_volume_conv(int seed, int scale) {
  Maker make(seed);
  const int64_t groups = make.one_of({1, 1, 1, 2});
  const Value x = make.input({int64_t{make.between(1, 2)} * scale, groups * make.one_of({3, 16, 45, 64}),
                              make.between(1, 7), make.between(1, 7), make.between(1, 9)});
  return make.finish_with_epilogue(make.convolved(x, groups, groups * make.one_of({2, 32, 45}), 3), 1);
}

Graph random_grouped_conv(int seed, int64_t groups, int64_t width) {
  Maker make(seed);
  return make.finish_with_epilogue(
      make.convolved(make.input({2, groups * width, 7, 9}), groups, groups * width, 3), 1);
}

Graph random_group_norm(int seed, int scale) {
  Maker make(seed);
  const int64_t batch = make.between(1, 2), groups = make.one_of({1, 3, 8}),
                members = make.one_of({1, 2, 10, 20});
  const Value x =
      make.input({batch, 2, int64_t{make.between(32, 35)} * scale, ceil_div(int64_t{32}, members)});
  const Value y = conv(x, make.weights({groups * members, 2, 1, 1}, 2), {{1, 1}, {1, 1}, {0, 0}, {0, 0}}) +
                  make.constant({1, groups * members, 1, 1}, 2);
  const Value rows = reshape(y, {batch, groups, element_count(y.shape()) / (batch * groups)});
  Value normed = norm(rows, {{2}, 1e-5, !make.chance(4)});
  if (seed % 3 == 1) normed = normed * map(Op::sigmoid, {normed * 1.7});
  return make.finish_with_epilogue(reshape(normed, y.shape()), 1);
}

Graph random_pooled(int seed, int scale) {
  Maker make(seed);
  const bool in_bytes = seed % 7 == 2;
  const int64_t groups = seed % 3 == 1 ? 2 : make.one_of({1, 1, 1, 2}),
                channels = make.one_of({8, 16, 36}) * groups;
  const int64_t width = groups == 1 ? make.one_of({6, 32, 90, 160}) : make.one_of({32, 40, 64});
  const int64_t filters = groups * (in_bytes ? 64 : width);  // for the widest vectors of bytes
  const Shape image = std::array<Shape, 4>{{{8, 16}, {11, 13}, {150}, {3, 7, 9}}}[make.below(4)];
  Shape shape = {make.between(1, 3), channels}, taps = {filters, channels / groups};
  const Shape ones(image.size(), 1), zeros(image.size(), 0);
  Conv same{ones, ones, zeros, zeros, groups};
  Axes spatial;
  for (const int64_t extent : image) {
    spatial.push_back(static_cast<int>(shape.size()));
    shape.push_back(extent);
    taps.push_back(1);
  }
  shape[2] *= scale;
  if (!make.chance(3)) taps.back() = 3, same.pads_before.back() = same.pads_after.back() = 1;
  Shape by_filter(shape.size(), 1);
  by_filter[1] = filters;
  const Value x = make.input(shape);
  const auto signs = [&] { return cast(map(Op::less, {x, x * x}), DType::u8); };
  const Value sums =
      in_bytes ? cast(conv(signs(), x.builder->constant(make.noise(taps, 99).converted(DType::i8)), same),
                      DType::f32) *
                     0.002
               : conv(x, make.weights(taps, element_count(taps) / filters), same);
  const Value y = maximum(sums + make.constant(by_filter), -0.25);
  if (seed % 3 == 0) {
    make.output(mean(y, spatial));
  } else if (seed % 3 == 1) {
    make.output(mean(slice_axis(y, 1, 0, filters / 2) + slice_axis(y, 1, filters / 2, filters / 2), spatial));
  } else {
    make.output(mean(y * y, spatial) + mean(y, spatial));
  }
  by_filter[0] = 4;
  make.output(conv(y, make.weights(by_filter, filters), {ones, ones, zeros, zeros}));
  return make.finish();
}

Graph random_large_map(int seed) {
  Maker make(seed);
  const int64_t batch = make.between(1, 3), rows = make.one_of({5, 19, 54, 64, 100});
  const int64_t columns = 8 * ceil_div(8200, batch * rows) + (make.chance(2) ? 0 : make.between(1, 7));
  if (seed % 2 == 0)
    return make.finish_with_epilogue(permute(make.input({batch, columns, rows}), {0, 2, 1}), 1);
  const Value spread =
      broadcast(make.input({batch, rows, ceil_div(columns, 3), 1}), {batch, rows, ceil_div(columns, 3), 3});
  const Value repeated = reshape(spread, {batch, rows, 3 * spread.extent(2)});
  return make.finish_with_epilogue(
      pad(repeated, {0, 1, 1}, {0, make.between(2, 4), 0}, repeated.builder->scalar(DType::f32, 0)), 1);
}

Graph random_depthwise(int seed, int scale) {
  Maker make(seed);
  const int64_t channels = make.one_of({3, 8, 20, 72, 128});
  const Value x =
      make.input({make.between(1, 2), channels, int64_t{make.between(1, 15)} * scale, make.between(1, 15)});
  return make.finish_with_epilogue(make.convolved(x, channels, channels, 5), 1);
}

Graph random_matmul(int seed, int scale) {
  Maker make(seed);
  const int64_t rows = int64_t{make.one_of({1, 5, 32, 64, 100})} * scale,
                depth = make.one_of({1, 7, 16, 64, 100, 256, 1032});
  const int64_t columns = make.one_of({1, 10, 32, 64, 100, 192, 256});
  if (make.chance(4)) {
    const Value right = make.chance(2) ? make.either({2, depth, columns})
                                       : permute(make.input({2, columns, depth}), {0, 2, 1});
    return make.finish_with_epilogue(matmul(make.input({2, rows, depth}), right) * (1 / std::sqrt(depth)), 2);
  }
  return make.finish_with_epilogue(matmul(make.input({rows, depth}), make.weights({depth, columns}, depth)),
                                   1);
}

Graph random_attention(int seed, int scale) {
  Maker make(seed);
  const int64_t batch = make.between(1, 2), heads = make.between(1, 3),
                queries = std::max(make.one_of({1, 16, 49, 70}) * scale, 1);
  const int64_t keys =
                    make.one_of({1, 16, 53, 128, 197, 330}) * (scale == 0 && seed % 4 < 2 ? int64_t{9} : 1),
                depth = make.one_of({4, 20, 32, 40, 64, 80, 128});
  const int64_t width = make.chance(3) ? make.one_of({3, 24, 64}) : depth;
  std::optional<Value> bias;
  if (!make.chance(3)) {
    bias = broadcast(make.either(make.chance(2) ? Shape{batch, 1, 1, keys} : Shape{1, heads, queries, keys}),
                     {batch, heads, queries, keys});
  }
  const auto tokens = [&](int64_t count, int64_t size) {
    return permute(make.input({batch, count, heads, size}), {0, 2, 1, 3});
  };
  const Value query = make.chance(6) ? make.constant({batch, heads, queries, depth}) : tokens(queries, depth);
  const Value key = tokens(keys, depth);
  const Value value = tokens(keys, width);
  Attention attributes{4 / std::sqrt(depth), static_cast<Attention::Zeroed>(seed % 3)};
  std::optional<Value> mask;
  if (seed / 2 % 2 == 1) {
    const Value flags = make.either(make.chance(2) ? Shape{batch, 1, 1, keys} : Shape{1, 1, queries, keys});
    mask = map(Op::less, {flags, flags.builder->scalar(DType::f32, 0.3)});
    attributes.fill = std::array{-1e4, -3.0, double{-INFINITY}}[make.below(3)];
  }
  std::optional<Value> length;
  const int64_t live = keys - keys / 3;
  if (seed % 5 < 2) length = query.builder->scalar(DType::i32, static_cast<double>(live));
  return make.finish_with_epilogue(attention(query, key, value, bias, attributes, mask, length), 3);
}

Graph random_masked_attention(int seed) {
  Maker make(seed);
  const int64_t batch = make.between(1, 2), heads = 2, queries = make.one_of({256, 300}),
                keys = make.one_of({520, 577, 640});
  const int64_t depth = make.one_of({16, 32}), band = make.one_of({90, 1000});
  const auto tokens = [&](int64_t count) {
    return permute(make.input({batch, count, heads, depth}), {0, 2, 1, 3});
  };
  const Value query = tokens(queries), key = tokens(keys), value = tokens(keys);
  // Causal, perhaps within a window, or only a padded end. The first rows may see nothing.
  const int64_t rows = seed % 4 == 3 ? 1 : queries, shift = rows == 1 ? 200 : make.one_of({-3, 0, 150});
  std::vector<double> seen;
  for (int64_t i = 0; i < rows * keys; ++i) {
    const int64_t behind = i / keys + shift - i % keys;
    seen.push_back(behind >= 0 && behind < band ? 1 : 0);
  }
  Builder& builder = *query.builder;
  const Value kept = builder.constant(Tensor::of(DType::boolean, {1, 1, rows, keys}, seen));
  const double fill = std::array{double{-INFINITY}, -1e9, -4.0}[seed % 3];
  const Shape shape = {batch, heads, queries, keys};
  Attention attributes{1 / std::sqrt(depth), Attention::Zeroed::masked_rows};
  std::optional<Value> bias, mask, length;
  if (seed / 4 % 2 == 0) {
    bias = broadcast(select(kept, builder.scalar(DType::f32, 0), builder.scalar(DType::f32, fill)), shape);
  } else {
    mask = broadcast(kept, shape);
    attributes.fill = fill;
  }
  if (seed % 5 == 1) length = builder.scalar(DType::i32, 333);
  make.output(attention(query, key, value, bias, attributes, mask, length));
  return make.finish();
}

Graph random_attention_with_positions(int seed) {
  Maker make(seed);
  const int64_t heads = make.between(1, 3), queries = make.one_of({20, 70}), height = make.one_of({9, 14}),
                width = make.one_of({13, 14, 32});
  const int64_t depth = make.one_of({32, 64, 160, 256});
  const auto tokens = [&](int64_t count) { return make.input({2, heads, count, depth}); };
  const Value query = tokens(queries), key = tokens(height * width), value = tokens(height * width);
  const Value across = make.input({2, heads, queries, 1, width}),
              down = make.input({2, heads, queries, height, 1});
  const Value bias = reshape(across + down, {2, heads, queries, height * width});
  return make.finish_with_epilogue(attention(query, key, value, bias, {1 / std::sqrt(depth)}), 3);
}

Graph random_paired(int seed, int scale) {
  Maker make(seed);
  const int64_t rows = seed % 4 == 1 ? 1 : make.one_of({3, 37}) * scale, depth = make.one_of({24, 96});
  const int64_t half = make.one_of({8, 32, 40}), heads = make.between(1, 4);
  const double size = 1 / std::sqrt(depth);
  if (seed % 3 == 0) {
    const Value x = make.input({2, depth, rows + 2}), bias = make.constant({2 * half * heads, 1});
    const Value both =
        conv(x, make.constant({2 * half * heads, depth, 3}), {{1}, {1}, {1}, {1}, 1}) * size + bias;
    make.output(map(Op::tanh, {slice_axis(both, 1, 0, half * heads)}) *
                map(Op::sigmoid, {slice_axis(both, 1, half * heads, half * heads)}));
    return make.finish();
  }
  // Queries and keys are rotated, and values are not.
  const int64_t width = 2 * half * heads;
  const Value all = matmul(make.input({rows, depth}), make.constant({depth, 3 * width})) * size +
                    make.constant({3 * width});
  const Value cosines = make.either({rows, 2 * half}), sines = make.either({rows, 2 * half});
  for (int part = 0; part < 3; ++part) {
    const Value x =
        permute(reshape(slice_axis(all, 1, part * width, width), {rows, heads, 2 * half}), {1, 0, 2});
    make.output(part == 2
                    ? x
                    : x * cosines +
                          concat({-slice_axis(x, 2, half, half), slice_axis(x, 2, 0, half)}, 2) * sines);
  }
  return make.finish();
}

Graph random_normed(int seed, int scale) {
  Maker make(seed);
  const int64_t columns = make.one_of({64, 96, 160}), windows = int64_t{make.between(11, 14)} * scale,
                rows = 6 * windows;
  const auto layer = [&](Value x, int64_t filters) {
    const Value y = matmul(x, make.weights({x.extent(1), filters}, 2 * x.extent(1)));
    return make.chance(3) ? y : y + make.constant({filters});
  };
  Value x = layer(make.input({rows, 24}), columns) + 1.0;
  for (int block = 0; block < 2; ++block) {
    Value y = norm(x, {{1}, 1e-5, /*centered=*/seed % 3 != 0});
    if (make.chance(2)) y = y * make.constant({columns}, 3);
    if (make.chance(2)) y = y + make.constant({columns});
    const bool moves_rows = make.chance(4);
    if (moves_rows) y = reshape(permute(reshape(y, {6, windows, columns}), {1, 0, 2}), {rows, columns});
    Value hidden = layer(y, 80);
    hidden = make.chance(2) ? map(Op::gelu, {hidden})
                            : map(Op::tanh, {slice_axis(hidden, 1, 0, 40)}) * slice_axis(hidden, 1, 40, 40);
    x = layer(hidden, columns) + (make.chance(2) ? y : x);
  }
  make.output(x);
  return make.finish();
}

Graph random_gated(int seed, int scale) {
  Maker make(seed);
  const int64_t images = make.between(1, 2), channels = make.one_of({16, 20, 72}),
                filters = make.one_of({24, 70});
  const int64_t width = int64_t{make.between(12, 19)} * scale;
  // The gate depends on all pixels, so the map cannot be the first layer's epilogue.
  const Conv pointwise{{1, 1}, {1, 1}, {0, 0}, {0, 0}, 1};
  const Value x = conv(make.input({images, 8, 3, width}), make.weights({channels, 8, 1, 1}, 8), pointwise);
  const Value gate = mean(x, {2, 3}) + make.constant({1, channels, 1, 1});
  const Value y = maximum(x * gate + make.constant({1, channels, 1, 1}), -0.25);
  const int64_t pad = seed % 4 == 3 ? 1 : 0, stride = seed % 4 == 1 ? 2 : 1;
  return make.finish_with_epilogue(conv(y, make.weights({filters, channels, 1, 1}, channels),
                                        {{1, stride}, {1, 1}, {pad, 0}, {0, pad}, 1}),
                                   1);
}

Graph random_reduction(int seed, int scale) {
  Maker make(seed);
  const Shape shape = {make.one_of({1, 3, 8}), int64_t{make.one_of({17, 64, 300, 2500})} * scale,
                       make.one_of({1, 1, 5, 24, 64})};
  const Value x = make.input(shape);
  const Axes axes = make.chance(4) ? Axes{1, 2} : Axes{1};
  switch (make.below(5)) {
    case 4: make.output(reduce(Op::max, x, axes) - reduce(Op::min, x, axes) + mean(x * x, axes)); break;
    case 0: make.output(mean(x + 1.0, axes) + make.constant({shape[0], 1, 1})); break;
    case 1: make.output(reduce(Op::max, x * make.either({1, shape[1], 1}), axes)); break;
    case 2: make.output(softmax(x * 3.0, 1) * static_cast<double>(shape[1])); break;
    default: make.output(norm(x + 2.0, {axes, 1e-5}) * make.constant({1, shape[1], 1}));
  }
  return make.finish();
}

std::vector<Tensor> random_inputs(const Graph& graph, int seed) {
  Maker make(~seed);
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const Port& port : graph.inputs) inputs.push_back(make.noise(graph[port.node].shape, 1));
  return inputs;
}

int case_count(int usual) {
  const char* factor = std::getenv("OUTPACE_TEST_CASES");
  return factor == nullptr ? usual : static_cast<int>(std::ceil(usual * std::strtod(factor, nullptr)));
}

double worst_error(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  constexpr double kNegligible = 1e-6;  // what cancellation in float32 leaves of numbers near 1
  const auto is_all_zero = [](const Tensor& tensor) { return difference(tensor, tensor).max_magnitude == 0; };
  double worst = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Difference found = difference(actual.at(i), expected[i]);
    if (!found.same_shape_and_type) return INFINITY;
    const bool is_lost = found.max_magnitude > kNegligible && is_all_zero(actual[i]);
    worst = std::max(worst, is_lost ? found.relative_l2 : std::min(found.relative_l2, found.max_abs));
  }
  return worst;
}

}  // namespace outpace::testing
