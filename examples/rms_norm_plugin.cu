// A plug-in with one operator, com.example.RmsNorm: y = x / sqrt(mean(x * x) + epsilon) * gain, along the
// last axis, where `gain` is optional. It does not link against Outpace.
//
//   nvcc -shared -Xcompiler -fPIC -arch=native rms_norm_plugin.cu -o rms_norm.so
//   c++ -shared -fPIC -x c++ rms_norm_plugin.cu -o rms_norm.so      # without the kernel
//   outpace bench model.onnx --plugin rms_norm.so
#include <cmath>
#include <outpace/operator.hpp>

namespace {

struct Problem {
  const float* x;
  const float* gain;
  float* y;
  size_t rows, width;
  float epsilon;
};

Problem problem_of(const outpace::Call& call) {
  const outpace::TensorView x = call.input(0);
  const auto width = static_cast<size_t>(x.shape.back());
  return {call.input_data<float>(0),
          call.has_input(1) ? call.input_data<float>(1) : nullptr,
          call.output_data<float>(0),
          width == 0 ? 0 : x.size() / width,
          width,
          call.real("epsilon", 1e-5F)};
}

// Whatever is checked here, the other two functions can rely on.
void infer(const outpace::Call& call) {
  const outpace::TensorView x = call.input(0);
  if (x.type != OUTPACE_FLOAT32) throw outpace::Error(OUTPACE_UNSUPPORTED, "only float32 is implemented");
  if (x.shape.empty()) throw outpace::Error(OUTPACE_INVALID_MODEL, "x needs an axis");
  if (call.has_input(1) &&
      (call.input(1).type != x.type || call.input(1).shape != std::vector{x.shape.back()}))
    throw outpace::Error(OUTPACE_INVALID_MODEL, "gain must be like one row of x");
  if (call.real("epsilon", 0) < 0) throw outpace::Error(OUTPACE_INVALID_MODEL, "epsilon is negative");
  call.set_output(0, x.type, x.shape);
}

void run_on_host(const outpace::Call& call) {
  const auto [x, gain, y, rows, width, epsilon] = problem_of(call);
  for (size_t start = 0; start < rows * width; start += width) {
    double squares = 0;
    for (size_t i = 0; i < width; ++i) squares += x[start + i] * x[start + i];
    const auto scale = static_cast<float>(1 / std::sqrt(squares / static_cast<double>(width) + epsilon));
    for (size_t i = 0; i < width; ++i) y[start + i] = x[start + i] * scale * (gain != nullptr ? gain[i] : 1);
  }
}

#ifdef __CUDACC__
constexpr int kWarp = 32, kRowsPerBlock = 4;

// A warp for each row.
__global__ void rms_norm(Problem problem) {
  const size_t row = size_t{blockIdx.x} * kRowsPerBlock + threadIdx.y;
  if (row >= problem.rows) return;
  const float* x = problem.x + row * problem.width;
  float squares = 0;
  for (size_t i = threadIdx.x; i < problem.width; i += kWarp) squares += x[i] * x[i];
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    squares += __shfl_xor_sync(~0U, squares, distance);
  const float scale = rsqrtf(squares / static_cast<float>(problem.width) + problem.epsilon);
  for (size_t i = threadIdx.x; i < problem.width; i += kWarp)
    problem.y[row * problem.width + i] = x[i] * scale * (problem.gain != nullptr ? problem.gain[i] : 1);
}

void run_on_cuda(const outpace::Call& call) {
  const Problem problem = problem_of(call);
  if (problem.rows == 0) return;
  const auto blocks = static_cast<unsigned>((problem.rows + kRowsPerBlock - 1) / kRowsPerBlock);
  rms_norm<<<blocks, dim3(kWarp, kRowsPerBlock), 0, static_cast<cudaStream_t>(call.stream())>>>(problem);
  if (const cudaError_t error = cudaGetLastError(); error != cudaSuccess)
    throw outpace::Error(OUTPACE_DEVICE_ERROR, cudaGetErrorString(error));
}
#endif

}  // namespace

outpace_status outpace_plugin_register(outpace_add_operator add, void* registry) {
  outpace::Operator rms_norm_operator{"com.example", "RmsNorm", infer, run_on_host};
#ifdef __CUDACC__
  rms_norm_operator.run_on_cuda = run_on_cuda;
  rms_norm_operator.capturable = true;
#endif
  const outpace_operator definition = rms_norm_operator.definition();
  return add(registry, &definition);
}
