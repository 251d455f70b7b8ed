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

// Patches along an axis, for each residue of the dilation.
int64_t run_of(const PlanarConv::Axis& axis, int size) { return ceil_div(axis.output, size * axis.dilation); }

int64_t thread_count(const PlanarConv& conv, const Patch& patch) {
  return conv.images * run_of(conv.y, patch.height) * conv.y.dilation * run_of(conv.x, patch.width) *
         conv.x.dilation * ceil_div(conv.groups, patch.lanes);
}

DType sum_type(const PlanarConv& conv) { return is_byte(conv.dtype) ? DType::i32 : DType::f32; }

Tensor weights_by_tap(const Tensor& weights, const PlanarConv& conv, int64_t padded_channels) {
  const int64_t taps = conv.y.taps * conv.x.taps;
  const Tensor dense = weights.converted(DType::f32);
  Tensor packed = Tensor::zeros(DType::f32, {taps, padded_channels});
  for (int64_t i = 0; i < dense.size(); ++i)
    packed.data<float>()[i % taps * padded_channels + i / taps] = dense.data<float>()[i];
  return packed.converted(sum_type(conv));
}

Tactic make_tactic(const Plan& plan, const Step& step, const PlanarConv& conv, const Patch& patch,
                   bool dynamic) {
  TacticWriter tactic(plan, step, dynamic);
  KernelWriter kernel(tactic, "depthwise");
  const int64_t padded_channels = round_up(conv.groups, patch.lanes);
  const std::string input = kernel.pointer(step.operands[0]);
  const std::string weights =
      kernel.pointer(tactic.packed(conv.weights, fmt::format("depthwise {}", padded_channels), sum_type(conv),
                                   [conv, padded_channels](const Tensor& elements) {
                                     return weights_by_tap(elements, conv, padded_channels);
                                   }));
  const EpilogueCode epilogue = emit_planar_epilogue(step, 1, patch.lanes, kernel);
  const int64_t run_y = run_of(conv.y, patch.height), run_x = run_of(conv.x, patch.width);
  Constants constants = planar_constants(conv, kernel);
  constants.size("images", conv.images, kernel).set("kChannels", conv.groups).set("kPitch", conv.pitch);
  constants.size("input_height", conv.y.input, kernel).size("input_width", conv.x.input, kernel);
  constants.divisor("run_y", run_y, kernel).divisor("patches_y", run_y * conv.y.dilation, kernel);
  constants.divisor("run_x", run_x, kernel).divisor("patches_x", run_x * conv.x.dilation, kernel);
  constants.set("kLanes", patch.lanes)
      .set("kPatchY", patch.height)
      .set("kPatchX", patch.width)
      .set("kThreads", kThreads);
  kernel.launch(
      "depthwise.cuh", constants.as_struct() + epilogue.definition,
      fmt::format("depthwise({}, {}, {}, {});\n", constants.instance(), input, weights, epilogue.instance),
      {ceil_div(thread_count(conv, patch), kThreads), kThreads});
  return tactic.finish();
}

}  // namespace

std::vector<Candidate> propose_depthwise(const Plan& plan, const Step& step, const DeviceSpec& device,
                                         bool dynamic) {
  const auto conv = as_planar_conv(plan, step);
  if (!conv || step.kind != StepKind::conv || step.multiplies_float8 || conv->channels != 1 ||
      conv->filters != 1)
    return {};
  if (conv->has_depth() || !(is_float(conv->dtype) || is_byte(conv->dtype)) || conv->dtype == DType::f64)
    return {};
  const bool large = conv->pixels() * conv->groups > int64_t{device.multiprocessors} * 16384;
  const std::vector<Patch> patches =
      large ? std::vector<Patch>{{4, 4, 4}, {4, 2, 4}, {8, 2, 2}, {2, 4, 4}, {4, 2, 2}, {1, 4, 4}}
            : std::vector<Patch>{{2, 1, 2}, {2, 1, 1}, {4, 1, 1}, {4, 1, 2}, {2, 2, 2}, {1, 2, 2}};
  std::vector<Candidate> candidates;
  for (const Patch& patch : patches) {
    const int64_t registers =
        patch.lanes * (conv->y.taps * conv->x.taps + int64_t{patch.height} * patch.width);
    if (patch.lanes * size_of(conv->dtype) > 16 || registers > kMostRegisters ||
        thread_count(*conv, patch) > INT32_MAX - kThreads)
      continue;
    if (patch.lanes == 1 && candidates.size() > 1) continue;
    candidates.push_back({fmt::format("depthwise {}x{}, {} lanes", patch.height, patch.width, patch.lanes),
                          [&plan, &step, conv = *conv, patch, dynamic] {
                            return make_tactic(plan, step, conv, patch, dynamic);
                          }});
  }
  return candidates;
}

}  // namespace outpace::cuda
