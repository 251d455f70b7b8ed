#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "plan/plan.h"
#include "plan/switches.h"

namespace outpace::cuda {

// What lowering knows of a GPU and the libraries beside it.
struct DeviceSpec {
  std::string name;
  int capability = 0;  // major * 10 + minor
  int multiprocessors = 0;
  int shared_bytes = 0;  // the most that one block can have
  bool has_cudnn = false, has_cublas = false;
  int real_capability = 0;  // if another kind of GPU stands in for this one

  static DeviceSpec h100();
  int machine_capability() const { return real_capability != 0 ? real_capability : capability; }
  std::string architecture() const;  // for NVRTC, such as "sm_90a"
  // The GTX 16 series is the one kind of Turing without them.
  bool has_tensor_cores() const { return name.find("GTX") == std::string::npos; }
};

// What the kernels and libraries ask of a plan for this device. Fails if it lacks the precision.
PlanOptions plan_options_for(const DeviceSpec& device, Precision precision);

// Device memory, named before any is allocated. Every allocation is aligned to 256 bytes.
struct Address {
  enum class Base : uint8_t { buffer, scratch, packed, counters };  // of the plan, or of the tactic
  Base base = Base::buffer;
  int index = 0;
  int64_t byte_offset = 0;
};

// The arguments of cuTensorMapEncodeTiled or, with `im2col`, of cuTensorMapEncodeIm2col. Axes are
// innermost first. Elements out of bounds read as zero.
struct TensorMap {
  struct Im2col {
    std::vector<int> lower, upper;
    int channels, pixels;
  };
  Address address;
  DType dtype;  // f32 is loaded as TFLOAT32, which rounds
  Shape extents;
  Shape byte_strides;  // of every axis but the first
  Shape box;           // empty with im2col
  Shape steps;
  int swizzle_bytes = 0;  // 0, 32, 64 or 128
  std::optional<Im2col> im2col;
};

// Passed by value. A parameter takes as many of the first bytes as its type has.
struct Number {
  std::array<uint64_t, 2> words = {};
};

using Argument = std::variant<Address, TensorMap, Number>;

// One of our kernels. Its source defines `extern "C" __global__ void <name>`, and includes only the
// headers of kernel_headers(). It touches no memory but settled buffers before `griddepcontrol.wait`, and
// always executes that wait, so on Hopper it may follow any kernel by a programmatic edge.
struct KernelLaunch {
  std::string name, source;
  std::array<int64_t, 3> grid = {1, 1, 1};
  int threads = 0;
  int shared_bytes = 0;         // dynamic
  int cluster = 1;              // blocks along x; a launch attribute
  bool is_cooperative = false;  // all blocks are resident at once, so they may wait for one another
  std::vector<Argument> arguments;
};

struct Strided {
  Address address;
  DType dtype;
  Shape shape, strides;  // in elements
};

// output = conv(input, weights) + bias? + residual? through cuDNN, accumulating in float32.
// Shapes are [N, C, spatial...] with two or three spatial axes, and strides are channels-last.
struct CudnnConv {
  Strided input, weights, output;
  Conv conv;
  std::optional<Strided> bias, residual;  // [1, F, 1...] and the output's shape
  bool tf32 = false;
  int choice = 0;  // which of the heuristics' workable deterministic engines, best first
  Address workspace;
  int64_t workspace_bytes = 0;
};

// output = left x right + bias? + residual? through cuBLASLt, accumulating in float32.
// Shapes are [batch, M, K], [batch, K, N] and [batch, M, N]. Left and right have a stride of one on
// either of their last two axes; output and residual have it on the last.
struct CublasMatmul {
  Strided left, right, output;
  std::optional<Strided> bias, residual;  // [N] and the output's shape, both of the output's type
  bool tf32 = false;
  int choice = 0;  // which of the heuristics' deterministic algorithms, best first
  Address workspace;
  int64_t workspace_bytes = 0;
};

struct CustomLaunch {
  std::shared_ptr<const CustomCall> call;
  std::vector<Address> inputs, results;
};

using Launch = std::variant<KernelLaunch, CudnnConv, CublasMatmul, CustomLaunch>;

// A constant buffer rearranged for a tactic. Equal forms of equal data have equal contents, in any plan.
struct PackedConstant {
  BufferId source;
  std::string form;
  std::function<Tensor()> make;               // safe to call from any thread
  std::function<Tensor(BufferId)> make_from;  // the same form of another constant of the plan
};

// One way to carry out a step: launches that run in order.
struct Tactic {
  std::vector<Launch> launches;
  std::vector<int64_t> scratch_bytes;  // uninitialized, and live for this step alone
  std::vector<PackedConstant> packed;
  int64_t counters = 0;  // of 32 bits, aligned to 64 and its own: zeros before each run, and left so by it
};

struct Candidate {
  std::string name;              // unique within a step, and the same for steps with equal tuning keys
  std::function<Tactic()> make;  // refers to the plan and the step; safe to call from any thread
  // Too slow to be worth a trial: use it only if every other candidate is refused.
  bool last_resort = false;
};

// The ways to carry out a step, best guess first. A library or the driver may still refuse one.
// `dynamic` kernels take sizes as arguments, so that steps of similar size have the same source.
std::vector<Candidate> propose(const Plan& plan, const Step& step, const DeviceSpec& device,
                               const Switches& switches, bool dynamic = false);

struct KernelHeader {
  const char* name;
  const char* text;
};

// The files of cuda/kernels, embedded at build time.
const std::vector<KernelHeader>& kernel_headers();

}  // namespace outpace::cuda
