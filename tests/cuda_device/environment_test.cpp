#include <gtest/gtest.h>

#include "base/error.h"
#include "cuda/driver/compiler.h"
#include "cuda/runtime/backend.h"

namespace outpace::cuda {
namespace {

Error error_from(const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    return error;
  }
  return {ErrorKind::internal, "no error"};
}

bool mentions(const Error& error, std::string_view text) {
  return std::string_view(error.what()).find(text) != std::string_view::npos;
}

TEST(CudaEnvironment, AMissingGpuIsADeviceErrorWithARemedy) {
  const Error error = error_from([] { make_backend(device_count()); });
  EXPECT_EQ(error.kind(), ErrorKind::device);
  EXPECT_TRUE(mentions(error, device_count() == 0 ? "--device cpu" : "outpace env")) << error.what();
}

TEST(CudaEnvironment, EveryComponentHasAVersionOrARemedy) {
  ASSERT_FALSE(components().empty());
  for (const Component& component : components()) {
    EXPECT_EQ(component.found, !component.version.empty()) << component.name;
    EXPECT_EQ(component.found, component.remedy.empty()) << component.name;
  }
}

TEST(CudaCompiler, MakesTheSameCubinEachTime) {
  if (!compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  const std::string source = R"(extern "C" __global__ void halve(float* x) { x[threadIdx.x] *= 0.5f; })";
  const std::string cubin = compile_kernel(source, DeviceSpec::h100());
  EXPECT_EQ(cubin.substr(1, 3), "ELF");
  EXPECT_NE(cubin.find("halve"), std::string::npos);
  EXPECT_EQ(cubin, compile_kernel(source, DeviceSpec::h100()));
}

TEST(CudaCompiler, AFailureCarriesTheLog) {
  if (!compiler_available()) GTEST_SKIP() << "NVRTC is not installed";
  const Error error =
      error_from([] { compile_kernel("__global__ void f() { undeclared_name(); }", DeviceSpec::h100()); });
  EXPECT_EQ(error.kind(), ErrorKind::internal);
  EXPECT_TRUE(mentions(error, "undeclared_name")) << error.what();
}

}  // namespace
}  // namespace outpace::cuda
