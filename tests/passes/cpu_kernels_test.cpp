#include "passes/fixture.h"

namespace outpace {
namespace {

TEST(CpuKernels, ChannelsAreRepeatedForTheirFewFilters) {
  for (const auto& [filters, groups] : {std::pair(2, 18), {3, 27}, {8, 9}}) {
    Model m;
    m.options.cpu_kernels = true;
    m.optimized({conv(m.input({2, 9, 6, 7}), m.weights({int64_t{9} * filters, 1, 3, 2}),
                      {{2, 1}, {1, 2}, {1, 0}, {1, 1}, 9})});
    EXPECT_EQ(m.first(Kind::conv).as<Conv>().groups, groups);
  }
}

TEST(CpuKernels, AVolumeIsConvolvedInTwoDimensions) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    const auto up_to = [&](unsigned most) { return static_cast<int64_t>(1 + random() % most); };
    const bool is_along_depth = seed % 3 == 0;
    const auto by_axis = [&](int64_t least, unsigned choices) {
      Shape values(3, least);
      for (int axis = 0; axis < (is_along_depth ? 1 : 3); ++axis) values[axis] += up_to(choices) - 1;
      return values;
    };
    const Shape taps = by_axis(1, 3);
    const int64_t groups = is_along_depth || taps[0] == 1 ? up_to(2) : 1;
    Model m(seed);
    m.options.cpu_kernels = true;
    m.optimized(
        {conv(m.input({up_to(2), 2 * groups, 6, 5, 7}), m.weights({3 * groups, 2, taps[0], taps[1], taps[2]}),
              {by_axis(1, 2), by_axis(1, 2), by_axis(0, 3), by_axis(0, 2), groups})});
    EXPECT_EQ(m.count(Kind::conv), 1) << "seed " << seed;
    EXPECT_EQ(m.first(Kind::conv).shape.size(), 4) << "seed " << seed;
  }
}

TEST(CpuKernels, SoIsAVolumeOfBytesWhateverItsGroupsAndTaps) {
  const auto bytes = [](DType dtype, const Shape& shape, int least) {
    std::vector<double> values(element_count(shape));
    for (size_t index = 0; index < values.size(); ++index)
      values[index] = least + static_cast<int>(index * 37 % 251);
    return Tensor::of(dtype, shape, values);
  };
  for (const auto& [groups, taps, convolutions] : {std::array{1, 3, 1}, {2, 3, 3}, {4, 2, 2}, {1, 8, 8}}) {
    Model m;
    m.options.cpu_kernels = true;
    m.options.byte_products = ByteProducts::of_unsigned;
    m.tolerance = 0;
    const Value weights = m.builder.constant(bytes(DType::i8, {4, 4 / groups, taps, 3, 2}, -125));
    m.optimized({conv(m.input(bytes(DType::u8, {2, 4, 9, 5, 4}, 0)), weights,
                      {{2, 1, 1}, {1, 1, 1}, {1, 1, 0}, {1, 0, 1}, groups})});
    EXPECT_EQ(m.count(Kind::conv), convolutions);
    EXPECT_EQ(m.first(Kind::conv).shape.size(), 4);
  }
}

TEST(CpuKernels, OnlyAMaxPoolGoesBeforeARisingFunction) {
  for (const Op activation : {Op::tanh, Op::sigmoid, Op::softplus, Op::gelu}) {
    for (const Op reduction : {Op::max, Op::add}) {
      Model m;
      m.options.cpu_kernels = true;
      m.optimized({pool(reduction, call(activation, m.input({2, 3, 6, 8})), 2, 2)});
      EXPECT_EQ(element_count(m.first(Kind::map).shape),
                reduction == Op::max && activation != Op::gelu ? 72 : 288);
    }
  }
}

}  // namespace
}  // namespace outpace
