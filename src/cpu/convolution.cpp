#include <algorithm>

#include "base/error.h"
#include "cpu/anchors.h"
#include "cpu/onednn.h"
#include "cpu/threads.h"
#include "cpu/weight_rounding.h"
#include "plan/strides.h"

namespace outpace::cpu {
namespace {

using onednn::ConvProblem;
using onednn::Primitive;

constexpr size_t kMostSpatialAxes = 3;

// An anchor seen as a convolution.
struct ConvStep {
  View input, weights;
  Shape output;
  Conv conv;
  std::optional<EpilogueChain> chain;
};

// The primitive that does the whole epilogue too, and what it needs for that.
struct Fused {
  Primitive primitive;
  std::optional<View> bias;
  std::vector<View> tensors;
  std::optional<View> residual;  // which the output is added to, in place
};

bool is_library_type(DType type) { return type == DType::f32 || (type == DType::bf16 && onednn::has_bf16()); }

// The view without its broadcast axes, if it has one element for each channel.
std::optional<View> per_channel(View view) {
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (axis == 1) continue;
    if (view.shape[axis] > 1 && view.strides[axis] != 0) return std::nullopt;
    view.shape[axis] = 1;
  }
  return view;
}

std::optional<Fused> with_epilogue(const Lowering& lowering, ConvProblem problem,
                                   const EpilogueChain& chain) {
  const Axes order = channels_last(problem.output);
  problem.output_type = lowering.dtype_of(chain.destination);
  if (!is_dense(chain.destination, order) || !is_library_type(problem.output_type)) return std::nullopt;
  std::optional<View> bias;
  std::optional<View> residual;
  std::vector<View> tensors;
  for (EpilogueChain::Link link : chain.links) {
    if (!link.tensor) {
      problem.post_ops.push_back({link});
      continue;
    }
    const std::optional<View> channels = per_channel(*link.tensor);
    const bool is_first_sum = link.op == Op::add && !residual && problem.post_ops.empty();
    if (is_first_sum && channels && !bias && lowering.is_constant(*channels)) {
      bias = channels;
      continue;
    }
    const View tensor = channels.value_or(*link.tensor);
    if (!is_dense(tensor, order) || !is_library_type(lowering.dtype_of(tensor))) return std::nullopt;
    if (is_first_sum && onednn::can_add_to_output(problem.conv) &&
        lowering.can_overwrite(tensor, chain.destination)) {
      residual = tensor;
      continue;
    }
    link.tensor = tensor;
    problem.post_ops.push_back({link, lowering.dtype_of(tensor)});
    tensors.push_back(tensor);
  }
  problem.has_bias = bias.has_value();
  problem.adds_to_output = residual.has_value();
  const std::optional<Primitive> primitive = Primitive::convolution(problem);
  if (!primitive) return std::nullopt;
  return Fused{*primitive, bias, tensors, residual};
}

void add_primitive(Lowering& lowering, Primitive primitive, const std::vector<View>& arguments, int threads) {
  std::vector<std::pair<BufferId, int64_t>> places;
  places.reserve(arguments.size());
  for (const View& view : arguments)
    places.emplace_back(view.buffer, view.offset * size_of(lowering.dtype_of(view)));
  const auto launch = [primitive, places, threads](const Memory& memory) mutable {
    const ThreadLimit limit(threads);
    for (size_t i = 0; i < places.size(); ++i)
      primitive.set_argument(i, memory.buffers[places[i].first] + places[i].second);
    primitive.run();
  };
  lowering.add_kernel({"oneDNN " + primitive.implementation(), launch}, arguments);
}

View add_bytes(Lowering& lowering, int64_t bytes) {
  return lowering.add_scratch(DType::u8, {std::max<int64_t>(bytes, 1)}, {0});
}

// The order in which a view's axes lie in memory, so that a dense copy in it transposes nothing.
Axes stored_order(const View& view) {
  Axes order = row_major_order(view.shape.size());
  std::ranges::stable_sort(order, std::greater(), [&](int axis) { return view.strides[axis]; });
  return order;
}

// The result is float32 again, with values that oneDNN has no need to round.
Tensor rounded_to_bf16(const View& layout, const Tensor& weights) {
  Tensor rounded(DType::bf16, weights.shape());
  round_filters(layout, weights.data<float>(), rounded.data<uint16_t>());
  return rounded.converted(DType::f32);
}

View packed_constant(Lowering& lowering, const Primitive& convolution, const View& weights, DType type) {
  return lowering.prepared(weights, convolution.packed_layout(), [&] {
    const Axes order = stored_order(weights);
    const View layout = layout_in_order(weights.shape, order, 1);
    Tensor dense = constant_elements(lowering.plan(), permuted(weights, order)).converted(DType::f32);
    if (type == DType::bf16) dense = rounded_to_bf16(layout, dense);
    Tensor packed(DType::u8, {convolution.packed_bytes()});
    Primitive packer = convolution.weight_packer(DType::f32, layout.strides);
    packer.set_argument(0, dense.bytes());
    packer.set_argument(1, packed.bytes());
    packer.run();
    return packed;
  });
}

View packed_in_each_run(Lowering& lowering, const Primitive& convolution, const View& weights, int threads) {
  const Axes order = stored_order(weights);
  const bool is_ready = is_dense(weights, order) && is_library_type(lowering.dtype_of(weights));
  const View dense = is_ready ? weights : lowering.copied(weights, DType::f32, order, order.size());
  View packed = add_bytes(lowering, convolution.packed_bytes());
  const Shape strides = layout_in_order(weights.shape, order, 1).strides;
  add_primitive(lowering, convolution.weight_packer(lowering.dtype_of(dense), strides), {dense, packed},
                threads);
  return packed;
}

// Adds the convolution, and the epilogue if oneDNN can do that too. If not, calls `add_epilogue`.
bool lower(Lowering& lowering, const ConvStep& step,
           const std::function<void(const View& result)>& add_epilogue) {
  const int threads = lowering.threads_for_step();
  const ThreadLimit limit(threads);
  const DType given = lowering.dtype_of(step.input);
  // oneDNN pairs an odd channel of bfloat16 with its neighbour in memory, whose NaN would then spread.
  const bool in_pairs = given == DType::bf16 && step.weights.shape[1] % 2 == 0;
  const DType operand_type = lowering.plan().precision == Precision::bf16 && in_pairs ? given : DType::f32;
  const ConvProblem problem{step.input.shape, step.weights.shape, step.output, step.conv, operand_type};
  const std::optional<Fused> fused =
      step.chain ? with_epilogue(lowering, problem, *step.chain) : std::nullopt;
  const std::optional<Primitive> primitive = fused ? fused->primitive : Primitive::convolution(problem);
  if (!primitive) return false;

  const Axes order = channels_last(step.output);
  const bool is_ready = given == operand_type && is_dense(step.input, order);
  const View input = is_ready ? step.input : lowering.copied(step.input, operand_type, order, order.size());
  const View weights = lowering.is_constant(step.weights)
                           ? packed_constant(lowering, *primitive, step.weights, operand_type)
                           : packed_in_each_run(lowering, *primitive, step.weights, threads);
  View output = fused ? step.chain->destination : lowering.add_scratch(DType::f32, step.output, order);
  if (fused && fused->residual) {
    lowering.overwrite(fused->residual->buffer, output.buffer);
    output = *fused->residual;
  }
  std::vector<View> arguments = {input, weights, output, add_bytes(lowering, primitive->scratch_bytes())};
  if (fused) {
    if (fused->bias) arguments.push_back(lowering.copied(*fused->bias, DType::f32, order, order.size()));
    arguments.insert(arguments.end(), fused->tensors.begin(), fused->tensors.end());
  }
  add_primitive(lowering, *primitive, arguments, threads);
  if (!fused) add_epilogue(output);
  return true;
}

// A matrix of pixels by channels, as an image of one row.
View as_image(const View& matrix) {
  return {matrix.buffer,
          matrix.offset,
          {1, matrix.shape[1], matrix.shape[0]},
          {0, matrix.strides[1], matrix.strides[0]}};
}

}  // namespace

bool lower_conv(Lowering& lowering, const Step& step) {
  const auto& conv = std::get<Conv>(step.attributes);
  if (conv.strides.empty() || conv.strides.size() > kMostSpatialAxes) return false;
  return lower(lowering, {step.operands[0], step.operands[1], step.region.extents, conv, as_chain(step)},
               [&](const View& result) { lowering.add_epilogue(result); });
}

bool lower_matmul_as_conv(Lowering& lowering, const Step& step) {
  const View& right = step.operands[1];
  if (right.shape.size() != 2 || !lowering.is_constant(right)) return false;
  std::optional<EpilogueChain> chain = as_chain(step);
  if (chain) {
    chain->destination = as_image(chain->destination);
    for (EpilogueChain::Link& link : chain->links) {
      if (link.tensor) link.tensor = as_image(*link.tensor);
    }
  }
  const View input = as_image(step.operands[0]);
  const ConvStep conv{input,
                      permuted(as_image(right), {1, 2, 0}),
                      {1, right.shape[1], input.shape[2]},
                      {{1}, {1}, {0}, {0}},
                      chain};
  return lower(lowering, conv, [&](const View& result) { lowering.add_epilogue(permuted(result, {2, 1})); });
}

}  // namespace outpace::cpu
