#include <complex>
#include <numbers>

#include "onnx/harness.h"

namespace outpace::onnx {
namespace {

// Two factors, a factor that is itself long, and a prime.
constexpr std::array<int64_t, 3> kLongLengths = {600, 2 * 521, 523};

TEST(OnnxFourier, LongTransformsEqualTheDefinition) {
  std::mt19937 random;
  for (const int64_t length : kLongLengths) {
    const Tensor x = random_reals({1, length, 2}, random);
    Numbers expected;
    for (int64_t bin = 0; bin < length; ++bin) {
      std::complex<double> sum;
      for (int64_t time = 0; time < length; ++time) {
        const double turns = static_cast<double>(bin * time) / static_cast<double>(length);
        sum += std::complex(x.real_at(2 * time), x.real_at(2 * time + 1)) *
               std::polar(1.0, -2 * std::numbers::pi * turns);
      }
      expected.insert(expected.end(), {sum.real(), sum.imag()});
    }
    EXPECT_TRUE(holds(OneNode{"DFT", {x}}.result(), x.shape(), expected)) << length;
  }
}

TEST(OnnxFourier, HalfASpectrumGivesALongSignalBack) {
  std::mt19937 random;
  for (const int64_t length : kLongLengths) {
    const Tensor x = random_reals({2, length, 1}, random);
    const Tensor half = OneNode{"DFT", {x}, {{"onesided", int64_t{1}}}}.result();
    const OneNode inverse{
        "DFT", {half, integer(length)}, {{"onesided", int64_t{1}}, {"inverse", int64_t{1}}}};
    EXPECT_TRUE(holds(inverse.result(), x.shape(), {x.data<float>(), x.data<float>() + x.size()})) << length;
  }
}

}  // namespace
}  // namespace outpace::onnx
