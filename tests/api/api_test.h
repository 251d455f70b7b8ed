#pragma once

#include "engine/examples.h"
#include "onnx/format/writer.h"
// After those, since its namespace makes `Error` ambiguous.
#include <outpace/outpace.hpp>

namespace api_test {

namespace api = outpace::v1;
namespace examples = outpace::examples;
using Floats = std::vector<float>;

// Runs on each device that can be used.
class Api : public examples::FolderTest, public testing::WithParamInterface<const char*> {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    if (outpace_check_device(GetParam()) != OUTPACE_OK) GTEST_SKIP() << outpace_last_error();
    options.device(GetParam()).threads(1).tuning(false).cache_folder(nullptr);
  }

  // y = x * [1, 2, 3] + 1
  api::Engine affine() const { return compile(examples::affine_model()); }
  api::Engine compile(const outpace::onnx::Source& source) const {
    return api::Engine::from_memory(outpace::onnx::serialize_model(source), options);
  }
  static bool on_gpu() { return std::string_view(GetParam()) == "cuda"; }

  api::Options options;
};

inline api::TensorView rows_of(const Floats& values) {
  return {values.data(), OUTPACE_FLOAT32, {std::ssize(values) / 3, 3}};
}

inline Floats floats_of(const api::TensorView& view) {
  const auto* first = static_cast<const float*>(view.data);
  return {first, first + view.size()};
}

inline testing::AssertionResult fails(const std::function<void()>& action, outpace_status status,
                                      const std::string& phrase) {
  try {
    action();
  } catch (const api::Error& error) {
    if (error.status() != status) return testing::AssertionFailure() << "another status: " << error.what();
    return examples::mentions(error.what(), {phrase});
  }
  return testing::AssertionFailure() << "nothing failed";
}

}  // namespace api_test
