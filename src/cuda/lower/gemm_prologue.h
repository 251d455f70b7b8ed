#pragma once

#include <memory>

#include "cuda/lower/epilogue.h"

// The two ways to carry out the prologue of a convolution, or of a product of many rows.
namespace outpace::cuda {

// As the struct `Prologue` of kernels/gemm_feed.cuh, which may use the kernel's parameters from
// `first_parameter` on.
EpilogueCode emit_input_prologue(const Step& step, KernelWriter& kernel, size_t first_parameter);

// Or as a launch of its own into scratch memory, before a candidate for `plain`, the step without it.
Candidate with_prologue_apart(const Plan& plan, const Step& step, const DeviceSpec& device, bool dynamic,
                              std::shared_ptr<const Step> plain, Candidate candidate);

}  // namespace outpace::cuda
