#include "demo_network.h"

#include <cmath>

#include "build/sample_inputs.h"
#include "engine/release.h"
#include "onnx/format/source_builder.h"

namespace outpace {
namespace {

constexpr int64_t kImageSize = 64, kSize = kImageSize / 2;
constexpr int64_t kWide = 64, kNarrow = 32, kRadix = 2, kClasses = 10;
constexpr int kBlocks = 3;

struct ConvSpec {
  int64_t inputs, outputs, taps = 1, stride = 1, groups = 1;
};

class DemoNetwork {
 public:
  onnx::Source build() {
    const std::string image = model_.input("image", DType::f32, {1, 3, kImageSize, kImageSize});
    std::string x = relu(conv_norm(image, {.inputs = 3, .outputs = kWide, .taps = 3, .stride = 2}));
    for (int block = 0; block < kBlocks; ++block) x = bottleneck(x);
    const std::string features = model_.op("Flatten", {model_.op("GlobalAveragePool", {x})});
    model_.output("logits",
                  model_.op("Gemm", {features, weights({kWide, kClasses}, kWide), offsets(kClasses)}));
    onnx::Source source = model_.finish();
    source.graph.outputs[0].dims = std::vector<onnx::Dim>{1, kClasses};
    source.producer_name = "outpace";
    source.producer_version = release();
    return source;
  }

 private:
  std::string weights(Shape shape, int64_t fan_in) {
    return model_.constant(
        normal_tensor(DType::f32, std::move(shape), std::sqrt(2.0 / static_cast<double>(fan_in)), random_));
  }

  std::string offsets(int64_t count) {
    return model_.constant(normal_tensor(DType::f32, {count}, 0.1, random_));
  }

  std::string scales(int64_t count) {
    std::uniform_real_distribution<double> near_one(0.75, 1.25);
    std::vector<double> values(count);
    for (double& value : values) value = near_one(random_);
    return model_.constant(Tensor::of(DType::f32, {count}, values));
  }

  std::string relu(const std::string& x) { return model_.op("Relu", {x}); }

  std::string reshape(const std::string& x, const Shape& shape) {
    return model_.op("Reshape", {x, model_.integers(shape)});
  }

  std::string conv(const std::string& x, const ConvSpec& spec) {
    const int64_t depth = spec.inputs / spec.groups;
    return model_.op(
        "Conv", {x, weights({spec.outputs, depth, spec.taps, spec.taps}, depth * spec.taps * spec.taps)},
        {{"pads", Shape(4, spec.taps / 2)}, {"strides", Shape(2, spec.stride)}, {"group", spec.groups}});
  }

  std::string conv_norm(const std::string& x, const ConvSpec& spec) {
    const int64_t channels = spec.outputs;
    return model_.op("BatchNormalization", {conv(x, spec), scales(channels), offsets(channels),
                                            offsets(channels), scales(channels)});
  }

  std::string sum_over_radix(const std::string& x) {
    return model_.op("ReduceSum", {x, model_.integers({1})}, {{"keepdims", int64_t{0}}});
  }

  std::string split_attention(const std::string& x) {
    const ConvSpec grouped{.inputs = kNarrow, .outputs = kRadix * kNarrow, .taps = 3, .groups = kRadix};
    const std::string splits = reshape(relu(conv_norm(x, grouped)), {1, kRadix, kNarrow, kSize, kSize});
    const std::string pooled = model_.op("GlobalAveragePool", {sum_over_radix(splits)});
    const std::string scores = conv(relu(conv_norm(pooled, {kNarrow, kNarrow})), {kNarrow, kRadix * kNarrow});
    const std::string shares =
        model_.op("Softmax", {reshape(scores, {1, kRadix, kNarrow, 1, 1})}, {{"axis", int64_t{1}}});
    return sum_over_radix(model_.op("Mul", {splits, shares}));
  }

  std::string bottleneck(const std::string& x) {
    const std::string attended = split_attention(relu(conv_norm(x, {kWide, kNarrow})));
    return relu(model_.op("Add", {x, conv_norm(attended, {kNarrow, kWide})}));
  }

  onnx::SourceBuilder model_{17};
  std::mt19937_64 random_;
};

}  // namespace

onnx::Source demo_network() { return DemoNetwork().build(); }

}  // namespace outpace
