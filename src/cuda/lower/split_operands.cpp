#include "cuda/lower/split_operands.h"

#include <bit>
#include <cmath>

#include "cuda/lower/region_kernels.h"
#include "region/writer.h"

namespace outpace::cuda {
namespace {

constexpr int64_t kParts = 3;
constexpr uint32_t kBitsOfTf32 = 0xFFFFE000;

}  // namespace

std::optional<PlanarConv> with_split_operands(const Plan& plan, const Step& step, PlanarConv conv) {
  if (!step.keeps_float32 || plan.precision == Precision::fp32 || conv.dtype != DType::f32 ||
      conv.groups != 1)
    return std::nullopt;
  conv.is_split = true;
  conv.channels *= kParts;
  conv.pitch = round_up(conv.channels, 16 / size_of(conv.dtype));
  return conv;
}

// A number that is not finite has only its first part, since the others' weights may have any sign.
BufferId add_split_input(TacticWriter& tactic, const PlanarConv& conv, const DeviceSpec& device) {
  const View& input = tactic.step().operands[0];
  Shape pixels = input.shape;
  std::vector<Index> loops = loop_variables(input.shape);
  RegionWriter writer(input.shape);
  const int x = writer.load(DType::f32, input.buffer, input.offset_at(loops), {});
  const Index channel = loops[1];
  pixels.erase(pixels.begin() + 1);
  loops.erase(loops.begin() + 1);
  const int bits = writer.apply(Op::bit_and, writer.apply(Op::bit_cast, DType::u32, {x}),
                                writer.constant(DType::u32, kBitsOfTf32));
  const int high = writer.apply(Op::bit_cast, DType::f32, {bits}), low = writer.apply(Op::sub, x, high);
  const int is_special = writer.apply(Op::is_nan, DType::boolean, {low}),
            zero = writer.constant(DType::f32, 0);
  const BufferId parts = tactic.scratch(DType::f32, element_count(pixels) * conv.pitch);
  Index offset = dot(loops, row_major_strides(pixels)) * conv.pitch + channel;
  for (const auto& [if_special, otherwise] : {std::pair(x, high), {zero, low}, {zero, high}}) {
    writer.store(writer.apply(Op::select, DType::f32, {is_special, if_special, otherwise}), parts, offset,
                 {});
    offset = offset + input.shape[1];
  }
  add_region(tactic, writer.finish(), device);
  return parts;
}

Tensor split_weights(const Tensor& weights) {
  Shape shape = weights.shape();
  const int64_t channels = shape.back();
  shape.back() *= kParts;
  const Tensor wide = weights.converted(DType::f32);
  Tensor parts(DType::f32, shape);
  for (int64_t i = 0; i < wide.size(); ++i) {
    const float weight = wide.data<float>()[i],
                high = std::bit_cast<float>(std::bit_cast<uint32_t>(weight) & kBitsOfTf32);
    float* const first = parts.data<float>() + i / channels * kParts * channels + i % channels;
    const bool is_finite = std::isfinite(weight);
    first[0] = is_finite ? high : weight;
    first[channels] = is_finite ? high : 0;
    first[2 * channels] = is_finite ? weight - high : 0;
  }
  return parts;
}

}  // namespace outpace::cuda
