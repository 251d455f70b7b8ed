// The host side of kernels/depthwise.cuh.
#include <algorithm>

#include "base/error.h"
#include "cuda/lower/families.h"
#include "cuda/lower/planar.h"

namespace outpace::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kMostRegisters = 170;

struct Patch {
  int lanes, height, width;
};

int64_t thread_count(const PlanarConv& conv, const Patch& patch) {
  const auto patches = [](const PlanarConv::Axis& axis, int size) {
    return ceil_div(axis.output, size * axis.dilation) * axis.dilation;
  };
  return conv.images * patches(conv.y, patch.height) * patches(conv.x, patch.width) *
         ceil_div(conv.groups, patch.lanes);
}

Tensor packed_weights(const Tensor& weights, const PlanarConv& conv, int64_t padded_channels) {
  const int64_t taps = conv.y.taps * conv.x.taps;
  const Tensor dense = weights.converted(DType::f32);
  Tensor packed = Tensor::zeros(DType::f32, {taps, padded_channels});
  for (int64_t i = 0; i < dense.size(); ++i)
    packed.data<float>()[i % taps * padded_channels + i / taps] = dense.data<float>()[i];
  return packed;
}

Tactic make_tactic(const Plan& plan, const Step& step, const PlanarConv& conv, const Patch& patch) {
  TacticWriter tactic(plan, step);
  KernelWriter kernel(tactic, "depthwise");
  const int64_t padded_channels = round_up(conv.groups, patch.lanes);
  const std::string input = kernel.pointer(step.operands[0]);
  const std::string weights =
      kernel.pointer(tactic.packed(conv.weights, fmt::format("depthwise {}", padded_channels), DType::f32,
                                   [conv, padded_channels](const Tensor& elements) {
                                     return packed_weights(elements, conv, padded_channels);
                                   }));
  const EpilogueCode epilogue = emit_planar_epilogue(step, 1, patch.lanes, kernel);
  Constants constants = planar_constants(conv);
  constants.set("kImages", conv.images).set("kChannels", conv.groups).set("kPitch", conv.pitch);
  constants.set("kInputHeight", conv.y.input).set("kInputWidth", conv.x.input);
  constants.set("kLanes", patch.lanes)
      .set("kPatchY", patch.height)
      .set("kPatchX", patch.width)
      .set("kThreads", kThreads);
  kernel.launch("depthwise.cuh", constants.as_struct() + epilogue.definition,
                fmt::format("depthwise<Config>({}, {}, {});\n", input, weights, epilogue.instance),
                {ceil_div(thread_count(conv, patch), kThreads), kThreads});
  return tactic.finish();
}

}  // namespace

std::vector<Candidate> propose_depthwise(const Plan& plan, const Step& step, const DeviceSpec& device) {
  const auto conv = as_planar_conv(plan, step);
  if (!conv || step.kind != StepKind::conv || conv->channels != 1 || conv->filters != 1) return {};
  if (!is_float(conv->dtype) || conv->dtype == DType::f64) return {};
  const bool large = conv->pixels() * conv->groups > int64_t{device.multiprocessors} * 16384;
  const std::vector<Patch> patches =
      large ? std::vector<Patch>{{4, 4, 4}, {4, 2, 4}, {8, 2, 2}, {2, 4, 4}, {4, 2, 2}, {1, 4, 4}}
            : std::vector<Patch>{{2, 1, 2}, {2, 1, 1}, {4, 1, 1}, {4, 1, 2}, {2, 2, 2}, {1, 2, 2}};
  std::vector<Candidate> candidates;
  for (const Patch& patch : patches) {
    const int64_t registers =
        patch.lanes * (conv->y.taps * conv->x.taps + int64_t{patch.height} * patch.width);
    if (patch.lanes * size_of(conv->dtype) > 16 || registers > kMostRegisters ||
        thread_count(*conv, patch) > INT32_MAX)
      continue;
    if (patch.lanes == 1 && candidates.size() > 1) continue;
    candidates.push_back(
        {fmt::format("depthwise {}x{}, {} lanes", patch.height, patch.width, patch.lanes),
         [&plan, &step, conv = *conv, patch] { return make_tactic(plan, step, conv, patch); }});
  }
  return candidates;
}

}  // namespace outpace::cuda
