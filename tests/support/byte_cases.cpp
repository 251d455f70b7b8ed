#include <cmath>
#include <random>

#include "base/error.h"
#include "ir/integer_products.h"
#include "support/case_builder.h"

namespace outpace::testing {
namespace {

class ByteCase {
 public:
  explicit ByteCase(int seed) : random_(seed) {}

  EdgeCase make(std::string name, int scale) {
    const DType type = among({0, 0, 1}) == 0 ? DType::u8 : DType::i8;
    const int64_t kind = among({0, 1, 1, 1, 2, 3});
    const int64_t groups = kind == 2 ? among({5, 16, 40, 67}) : (kind == 3 ? among({2, 3, 8}) : 1);
    const int64_t channels =
        kind == 2 ? 1 : (kind == 3 ? among({3, 4, 6, 16, 32}) : among({3, 7, 16, 64, 130, 256, 2304}));
    const int64_t filters =
        groups * (kind == 2 ? 1 : (kind == 3 ? among({2, 4, 32}) : among({5, 16, 40, 64, 128, 200})));
    const int64_t taps = channels > 1000 ? 1 : among({1, 2, 3, 3}), stride = among({1, 1, 2}),
                  dilation = among({1, 1, 2});
    const Shape input = kind == 0
                            ? Shape{among({1, 3, 70}) * scale, channels}
                            : Shape{among({1, 2}) * scale, groups * channels, among({5, 9}), among({5, 14})};
    Integers x = {make_.input(bytes(type, input, kWholeRange))};
    if (among({0, 1}) == 1)
      x.zero_point = among({0, 1}) == 1 ? make_.input(bytes(type, {}, kWholeRange))
                                        : make_.constant(bytes(type, {}, kWholeRange));
    // Narrower weights have fewer pairs that would saturate a sum of 16 bits.
    Integers weights = {make_.constant(
        bytes(DType::i8, kind == 0 ? Shape{channels, filters} : Shape{filters, channels, taps, taps},
              among({60, 68, 128})))};
    if (among({0, 0, 0, 1}) == 1) weights.zero_point = make_.constant(bytes(DType::i8, {filters}, 20));
    const Folder never = [](Value) { return std::nullopt; };
    const Value sums = kind == 0 ? integer_matmul(x, weights, never)
                                 : integer_conv(x, weights,
                                                {{stride, stride},
                                                 {dilation, 1},
                                                 {among({0, 1}), taps / 2},
                                                 {taps / 2, among({0, 2})},
                                                 groups},
                                                never);
    return make_.finish(
        std::move(name),
        {among({0, 1, 1}) == 0 ? sums : requantized(sums, channels * (kind == 0 ? 1 : taps * taps))}, 0);
  }

  // The terms have one sign, which shows what a sum loses.
  EdgeCase make_float8(std::string name, int scale) {
    const int64_t depth = among({16, 72, 256, 2304, 8192}), filters = among({16, 40, 128, 200});
    const auto codes = [&](const Shape& shape) {
      Tensor tensor = bytes(DType::u8, shape, 16);
      for (int64_t i = 0; i < tensor.size(); ++i) tensor.data<uint8_t>()[i] += 0x20;
      return tensor;
    };
    const bool is_conv = depth < 8192 && among({0, 1}) == 1;
    const int64_t taps = is_conv ? among({1, 3}) : 1;
    const Value x =
        make_.input(codes(is_conv ? Shape{scale, depth, 5, 9} : Shape{among({1, 70}) * scale, depth}));
    const Value weights =
        make_.constant(codes(is_conv ? Shape{filters, depth, taps, taps} : Shape{depth, filters}));
    const Value sums = is_conv ? same_conv(x, weights) : matmul(x, weights);
    const Value other =
        from_float8(to_float8(make_.input(sums.shape()) * static_cast<double>(among({1, 600}))));
    constexpr double kFloat8Rounding = 1.0 / 32;
    return make_.finish(std::move(name),
                        {sums * (1.0 / static_cast<double>(depth * taps)), to_float8(other * 0.375)},
                        kFloat8Rounding);
  }

  EdgeCase make_packed(std::string name) {
    const int per_byte = static_cast<int>(among({1, 2, 2}));
    const int64_t depth = among({8, 100, 256, 960}), columns = among({2, 22, 64, 330}),
                  block = std::min(among({16, 32, 128, 4096}), depth);
    const Shape by_block = {columns, ceil_div(depth, block)};
    Value x = make_.input(Shape{among({1, 1, 3, 8, 9, 150}), depth});
    if (among({0, 1}) == 1) x = norm(x, {{1}, 1e-5, false});
    const Value y = packed_matmul(
        x, make_.constant(bytes(DType::u8, {columns / per_byte, depth}, kWholeRange)),
        make_.constant(by_block), make_.constant(bytes(DType::u8, by_block, per_byte == 2 ? 8 : kWholeRange)),
        {per_byte, block});
    return make_.finish(std::move(name), {y * (1.0 / 1024) + make_.constant(Shape{columns})}, 1e-4);
  }

 private:
  static constexpr int64_t kWholeRange = 128;

  int64_t among(std::initializer_list<int64_t> options) {
    return options.begin()[random_() % options.size()];
  }

  Tensor bytes(DType type, const Shape& shape, int64_t reach) {
    std::vector<double> values(element_count(shape));
    for (double& value : values)
      value = static_cast<double>(static_cast<int64_t>(random_() % (2 * reach)) -
                                  (type == DType::i8 ? reach : 0));
    return Tensor::of(type, shape, values);
  }

  Value as_bytes(Value steps, DType type) {
    return cast(map(Op::round, {steps}) + static_cast<double>(among({0, 0, 7, 100})), type);
  }

  // The factors are powers of two, so ties are many and every kernel must find the same ones. Most results
  // feed another product, as in a network, which makes their channels contiguous.
  Value requantized(Value sums, int64_t depth) {
    const DType type = among({0, 0, 1}) == 0 ? DType::u8 : DType::i8;
    Shape by_filter(sums.rank(), 1);
    by_filter[1] = sums.extent(1);
    std::vector<double> scales(by_filter[1]);
    for (double& scale : scales)
      scale = std::ldexp(1, -std::ilogb(std::sqrt(depth)) - static_cast<int>(among({5, 6, 7})));
    Value steps = cast(sums, DType::f32) * make_.constant(Tensor::of(DType::f32, by_filter, scales)) +
                  make_.constant(by_filter);
    const Value earlier =
        among({0, 1}) == 1 ? mixed(make_.input(bytes(DType::u8, sums.shape(), kWholeRange))) : Value();
    if (earlier.builder != nullptr) {
      const Value residual =
          (cast(as_bytes(cast(earlier, DType::f32) * 0.25, type), DType::f32) + -3.0) * 0.5;
      steps = maximum((cast(as_bytes(steps, DType::i8), DType::f32) + -7.0) * 0.75 + residual, -20);
    }
    return among({0, 1, 1, 1}) == 0 ? as_bytes(steps, type) : mixed(as_bytes(steps, type));
  }

  Value mixed(Value x) {
    const int64_t width = x.extent(1);
    const Value weights =
        make_.constant(bytes(DType::i8, x.rank() == 2 ? Shape{width, width} : Shape{width, width, 1, 1}, 2));
    return x.rank() == 2 ? matmul(x, weights) : same_conv(x, weights);
  }

  std::mt19937 random_;
  CaseBuilder make_;
};

}  // namespace

EdgeCase byte_case(int seed, int scale) {
  return ByteCase(seed).make(fmt::format("bytes of seed {}", seed), scale);
}

EdgeCase float8_case(int seed, int scale) {
  return ByteCase(seed).make_float8(fmt::format("float8 of seed {}", seed), scale);
}

EdgeCase packed_case(int seed) {
  return ByteCase(seed).make_packed(fmt::format("packed weights of seed {}", seed));
}

}  // namespace outpace::testing
