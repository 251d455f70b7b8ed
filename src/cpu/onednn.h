#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/epilogue.h"

// All that the back end uses of oneDNN, the same for its versions 2 and 3.
namespace outpace::cpu::onednn {

std::string version();
std::string library_path();
// These respect the cap that ONEDNN_MAX_CPU_ISA sets.
bool has_avx512();
bool has_bf16();
bool has_matrix_units();  // AMX

// A row-major matrix whose rows are `leading` elements apart, or the transpose of one.
struct Matrix {
  const float* data;
  int64_t leading;
  bool transposed = false;
};

// result = scale * left * right, for a result of `rows` by `columns`. It keeps to one thread inside a
// parallel section. Returns whether it succeeded, which takes memory for packing.
[[nodiscard]] bool multiply(int64_t rows, int64_t columns, int64_t depth, float scale, Matrix left,
                            Matrix right, float* result, int64_t result_leading);

// A link of an epilogue. Its tensor, if any, is dense and channels-last, with the shape of the output
// or with one element for each channel.
struct PostOp {
  EpilogueChain::Link link;
  DType tensor_type = DType::f32;
};

// Input and output are dense and channels-last. The bias is f32.
struct ConvProblem {
  Shape input, weights, output;
  Conv conv;
  DType operand_type = DType::f32, output_type = DType::f32;
  bool has_bias = false;
  bool adds_to_output = false;  // after the bias and before the post-ops
  std::vector<PostOp> post_ops;
};

bool can_add_to_output(const Conv& conv);

// Generated code with its arguments' layouts. Copies share the code, and each may run on its own thread.
class Primitive {
 public:
  // Nothing if oneDNN has no fast implementation. The arguments are input, packed weights,
  // output, scratch, then the bias if there is one, then the tensors of the post-ops.
  static std::optional<Primitive> convolution(const ConvProblem& problem);

  // Of a convolution: what packs its weights. The arguments are the weights at `strides`, and the result.
  Primitive weight_packer(DType type, const Shape& strides) const;
  int64_t packed_bytes() const;
  std::string packed_layout() const;  // equal for convolutions that can share packed weights
  int64_t scratch_bytes() const;

  std::string implementation() const;

  Primitive(const Primitive& other);
  Primitive& operator=(const Primitive& other) = delete;
  ~Primitive();

  void set_argument(size_t position, void* address);
  void run();

 private:
  struct Code;
  struct Session;
  explicit Primitive(std::shared_ptr<const Code> code);

  std::shared_ptr<const Code> code_;
  std::unique_ptr<Session> session_;
};

}  // namespace outpace::cpu::onednn
