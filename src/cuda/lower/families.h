#pragma once

#include <string>
#include <vector>

#include "cuda/lower/tactic.h"

namespace outpace::cuda {

// The families of tactics for anchors. Each returns its candidates, best guess first, or none if it
// cannot carry out the step.

std::vector<Candidate> propose_warpgroup_gemm(const Plan& plan, const Step& step, const DeviceSpec& device,
                                              const Switches& switches, bool dynamic);
std::vector<Candidate> propose_warp_gemm(const Plan& plan, const Step& step, const DeviceSpec& device,
                                         const Switches& switches, bool dynamic);
std::vector<Candidate> propose_depthwise(const Plan& plan, const Step& step, const DeviceSpec& device,
                                         bool dynamic);
std::vector<Candidate> propose_attention(const Plan& plan, const Step& step, const DeviceSpec& device,
                                         const Switches& switches, bool dynamic);
std::vector<Candidate> propose_cudnn(const Plan& plan, const Step& step, const DeviceSpec& device,
                                     bool dynamic);
std::vector<Candidate> propose_cublas(const Plan& plan, const Step& step, const DeviceSpec& device,
                                      bool dynamic);

}  // namespace outpace::cuda
