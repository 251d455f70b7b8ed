#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "onnx/format/source_builder.h"

// Small models and helpers for the tests of the engine and of what is built on it.
namespace outpace::examples {

inline Tensor wave(const Shape& shape, double frequency = 0.7) {
  Tensor tensor(DType::f32, shape);
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.data<float>()[i] = static_cast<float>(std::sin(frequency * i));
  return tensor;
}

inline std::string bits_of(const Tensor& tensor) {
  return {tensor.data<char>(), static_cast<size_t>(tensor.byte_size())};
}

// y = x * [1, 2, 3] + 1 over [batch, 3], which is exact for small integers at every precision.
inline onnx::Source affine_model(const std::string& input = "x", const std::string& output = "y") {
  onnx::SourceBuilder model;
  const std::string x = model.input(input, DType::f32, {"batch", 3});
  const std::string scaled = model.op("Mul", {x, model.constant(Tensor::of(DType::f32, {3}, {1, 2, 3}))});
  model.output(output, model.op("Add", {scaled, model.constant(Tensor::of(DType::f32, {}, {1}))}));
  return model.finish();
}

// A convolution with an activation over "image" [1, 3, 8, 8], giving "features" and their "pooled" means.
inline onnx::Source conv_model() {
  onnx::SourceBuilder model;
  const std::string image = model.input("image", DType::f32, {1, 3, 8, 8});
  const std::string weights = model.constant(wave({16, 3, 3, 3}, 1.3));
  const std::string features =
      model.op("Relu", {model.op("Conv", {image, weights}, {{"pads", Shape(4, 1)}})});
  model.output("features", features);
  model.output("pooled", model.op("GlobalAveragePool", {features}));
  return model.finish();
}

// Rows of a table of 50 by "ids" [1, 64], times "attention_mask".
inline onnx::Source embedding_model() {
  onnx::SourceBuilder model;
  const std::string ids = model.input("ids", DType::i64, {1, 64});
  const std::string mask = model.input("attention_mask", DType::f32, {1, 64});
  const std::string rows = model.op("Gather", {model.constant(wave({50, 4})), ids});
  model.output("rows", model.op("Mul", {rows, model.op("Unsqueeze", {mask, model.integers({2})})}));
  return model.finish();
}

inline onnx::Source unsupported_model(const onnx::Dim& extent) {
  onnx::SourceBuilder model;
  model.output("y", model.op("Twiddle", {model.op("Frobnicate", {model.input("x", DType::f32, {extent})})}));
  return model.finish();
}

inline ::testing::AssertionResult mentions(const std::string& text, const std::vector<std::string>& phrases) {
  for (const std::string& phrase : phrases) {
    if (text.find(phrase) == std::string::npos)
      return ::testing::AssertionFailure() << "no '" << phrase << "' in:\n" << text;
  }
  return ::testing::AssertionSuccess();
}

inline ::testing::AssertionResult refuses(const std::function<void()>& action, ErrorKind kind,
                                          const std::vector<std::string>& phrases) {
  try {
    action();
  } catch (const Error& error) {
    if (error.kind() != kind)
      return ::testing::AssertionFailure() << "another kind of error: " << error.what();
    return mentions(error.what(), phrases);
  }
  return ::testing::AssertionFailure() << "nothing was refused";
}

inline std::string content_of(const std::string& path) { return std::string(map_file(path).view); }

// A test with an empty folder of its own, whose name has a space and a letter outside ASCII.
class FolderTest : public ::testing::Test {
 protected:
  void SetUp() override {
    folder_ = (std::filesystem::temp_directory_path() / "outpace é XXXXXX").string();
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
  }
  void TearDown() override { std::filesystem::remove_all(folder_); }

  std::string path(const std::string& name) const { return folder_ + "/" + name; }

 private:
  std::string folder_;
};

}  // namespace outpace::examples
