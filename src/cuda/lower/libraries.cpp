// Tactics that call cuDNN or cuBLASLt, with Regions for whatever they cannot read or fuse.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "cuda/lower/families.h"
#include "cuda/lower/grouped_epilogue.h"
#include "cuda/lower/planar.h"
#include "cuda/lower/pooled_sums.h"
#include "cuda/lower/region_kernels.h"
#include "plan/epilogue.h"
#include "plan/storage_type.h"
#include "plan/strides.h"

namespace outpace::cuda {
namespace {

constexpr int64_t kWorkspaceBytes = int64_t{4} << 20;
// Each group is a call, and each call a launch.
constexpr int64_t kMostGroupsApart = 8;

// An epilogue that a library can apply: result + bias? + residual?. Their ReLUs are not used, because they
// may turn NaN into zero, even in cuDNN's engines that claim to propagate it strictly.
struct Fusible {
  View destination;
  std::optional<View> bias, residual;  // the bias is one axis of a constant
};

bool has_strides(const View& view, const Shape& strides) {
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != strides[axis]) return false;
  }
  return true;
}

// Tensors must be laid out as `dense` is.
std::optional<Fusible> as_fusible(const Plan& plan, const Step& step, const View& dense, int channel_axis) {
  const auto chain = as_chain(step);
  const DType dtype = dtype_of(plan, step.operands[0]);
  const auto as_dense = [&](const View& view) -> std::optional<View> {
    if (dtype_of(plan, view) != dtype || view.offset * size_of(dtype) % 16 != 0 ||
        !has_strides(view, dense.strides))
      return std::nullopt;
    return View{view.buffer, view.offset, dense.shape, dense.strides};
  };
  const auto destination = chain ? as_dense(chain->destination) : std::nullopt;
  if (!destination) return std::nullopt;
  Fusible fusible{*destination};
  Shape per_channel(dense.shape.size(), 0);
  for (const EpilogueChain::Link& link : chain->links) {
    if (link.op != Op::add || !link.tensor) return std::nullopt;
    const View& tensor = *link.tensor;
    per_channel[channel_axis] = tensor.strides[channel_axis];
    if (!fusible.bias && is_constant(plan, tensor) && has_strides(tensor, per_channel)) {
      fusible.bias =
          View{tensor.buffer, tensor.offset, {tensor.shape[channel_axis]}, {tensor.strides[channel_axis]}};
    } else if (fusible.residual || !(fusible.residual = as_dense(tensor))) {
      return std::nullopt;
    }
  }
  return fusible;
}

View scratch_like(TacticWriter& tactic, View layout, DType dtype) {
  layout.buffer = tactic.scratch(dtype, elements_spanned(layout));
  return layout;
}

// The operand, dense in `order`: packed if it is constant, and copied if it lies otherwise.
View dense_operand(TacticWriter& tactic, const View& operand, const Axes& order, const DeviceSpec& device) {
  const DType dtype = dtype_of(tactic.plan(), operand);
  if (is_constant(tactic.plan(), operand)) return tactic.packed_in_order(operand, order, dtype);
  const View dense = layout_in_order(operand.shape, order, 1);
  if (has_strides(operand, dense.strides) && operand.offset * size_of(dtype) % 16 == 0) {
    return {operand.buffer, operand.offset, dense.shape, dense.strides};
  }
  View copy = scratch_like(tactic, dense, dtype);
  add_region(tactic, copying(operand, dtype, copy.buffer, copy.offset_at(loop_variables(operand.shape))),
             device);
  return copy;
}

bool has_groups(const Step& step) {
  return step.kind == StepKind::conv && std::get<Conv>(step.attributes).groups > 1;
}

bool uses_tf32(const Plan& plan, const Step& step) {
  return dtype_of(plan, step.operands[0]) == DType::f32 && suits_tensor_cores(plan, step);
}

// cuDNN's good engines for groups, for one spatial axis, for channels that are no whole vectors, or for
// dilation without tensor cores, copy their tensors first. The others can be a thousand times slower.
int64_t workspace_bytes_for(const Plan& plan, const Step& step) {
  const auto* conv = std::get_if<Conv>(&step.attributes);
  if (conv == nullptr) return kWorkspaceBytes;
  const Shape& weights = step.operands[1].shape;
  const bool copies = conv->groups > 1 || conv->strides.size() == 1 || weights[0] % 8 != 0 ||
                      weights[1] % 8 != 0 ||
                      (element_count(conv->dilations) > 1 && !suits_tensor_cores(plan, step));
  return kWorkspaceBytes + (copies ? 3 * step.bytes : 0);
}

// Whether the epilogue makes whole numbers, which depend on every digit of the result.
bool rounds(const Region& epilogue) {
  return std::ranges::any_of(epilogue.code, [](const Instruction& instruction) {
    const Op op = instruction.op;
    return instruction.code == Code::apply && (op == Op::round || op == Op::floor || op == Op::ceil ||
                                               (op == Op::cast && !is_float(instruction.dtype)));
  });
}

// Adds `call` with its workspace, and returns its output. `describe` gives a view the call's rank.
template <typename Call, typename Describe>
View add_call(TacticWriter& tactic, Call call, const View& dense, const std::optional<Fusible>& fusible,
              Describe describe) {
  const Step& step = tactic.step();
  // What is kept in float32 after a product may not fit 16 bits before the epilogue either.
  const bool wide =
      step.kind == StepKind::matmul &&
      (keeps_float32(tactic.plan().origins, step.origins) || rounds(step.region) || step.completes_norm ||
       std::any_of(step.writes.begin(), step.writes.end(),
                   [&](BufferId id) { return tactic.memory(id).dtype == DType::f32; }));
  const DType dtype = wide ? DType::f32 : dtype_of(tactic.plan(), step.operands[0]);
  View output = fusible ? fusible->destination : scratch_like(tactic, dense, dtype);
  call.output = describe(output);
  if (fusible && fusible->residual) call.residual = describe(*fusible->residual);
  call.tf32 = uses_tf32(tactic.plan(), step);
  call.workspace_bytes = workspace_bytes_for(tactic.plan(), step);
  call.workspace = tactic.memory(tactic.scratch(DType::u8, call.workspace_bytes)).address;
  tactic.add(std::move(call));
  return output;
}

// cuDNN needs two spatial axes at least.
Strided as_planar(const TacticWriter& tactic, View view) {
  if (view.shape.size() == 3) {
    view.strides.insert(view.strides.begin() + 2, view.strides[0]);
    view.shape.insert(view.shape.begin() + 2, 1);
  }
  return {tactic.address_of(view), dtype_of(tactic.plan(), tactic.step().operands[0]), view.shape,
          view.strides};
}

Conv as_planar(Conv conv) {
  if (conv.strides.size() > 1) return conv;
  for (Shape* ones : {&conv.strides, &conv.dilations}) ones->insert(ones->begin(), 1);
  for (Shape* zeros : {&conv.pads_before, &conv.pads_after}) zeros->insert(zeros->begin(), 0);
  return conv;
}

// Scratch memory for a tensor whose groups of channels each lie dense and channels-last.
class GroupsApart {
 public:
  GroupsApart(TacticWriter& tactic, Shape shape, int64_t groups, DType dtype) {
    shape[1] /= groups;
    first_ = layout_in_order(shape, order_for(Need::channels_last, static_cast<int>(shape.size())), 1);
    pitch_ = round_up(element_count(shape), 256 / size_of(dtype));
    first_.buffer = tactic.scratch(dtype, groups * pitch_);
  }

  BufferId buffer() const { return first_.buffer; }
  View group(int64_t index) const { return {first_.buffer, index * pitch_, first_.shape, first_.strides}; }
  Index offset_at(std::vector<Index> coordinates) const {
    const Index group = coordinates[1] / first_.shape[1];
    coordinates[1] = coordinates[1] % first_.shape[1];
    return group * pitch_ + first_.offset_at(coordinates);
  }

 private:
  View first_;
  int64_t pitch_;
};

// Where the groups of an input are to be found, and how a dense convolution reads each.
struct GroupInput {
  View view;
  Conv conv;
};

std::vector<GroupInput> groups_copied_apart(TacticWriter& tactic, Conv conv, const DeviceSpec& device) {
  const View& input = tactic.step().operands[0];
  const DType dtype = dtype_of(tactic.plan(), input);
  const int64_t groups = std::exchange(conv.groups, 1);
  const GroupsApart copy(tactic, input.shape, groups, dtype);
  add_region(tactic, copying(input, dtype, copy.buffer(), copy.offset_at(loop_variables(input.shape))),
             device);
  std::vector<GroupInput> inputs;
  inputs.reserve(groups);
  for (int64_t group = 0; group < groups; ++group) inputs.push_back({copy.group(group), conv});
  return inputs;
}

// A row of pixels is also a longer row of groups, of which a stride picks one. Less padding moves it on to
// the next.
std::vector<GroupInput> groups_as_pixels(TacticWriter& tactic, Conv conv, const DeviceSpec& device) {
  const Axes order = order_for(Need::channels_last, tactic.step().region.rank());
  const View input = dense_operand(tactic, tactic.step().operands[0], order, device);
  const int64_t groups = std::exchange(conv.groups, 1);
  Shape shape = input.shape;
  shape[1] /= groups;
  shape.back() *= groups;
  const View wide{input.buffer, input.offset, shape, layout_in_order(shape, order, 1).strides};
  for (Shape* lengths : {&conv.strides, &conv.dilations, &conv.pads_before, &conv.pads_after})
    lengths->back() *= groups;
  std::vector<GroupInput> inputs;
  for (int64_t group = 0; group < groups; ++group, --conv.pads_before.back(), ++conv.pads_after.back())
    inputs.push_back({wide, conv});
  return inputs;
}

// A dense convolution for each group, which for a few groups beats cuDNN's grouped ones.
Tactic cudnn_by_groups(TacticWriter tactic, const DeviceSpec& device, bool in_place) {
  const Plan& plan = tactic.plan();
  const Step& step = tactic.step();
  const Conv& conv = std::get<Conv>(step.attributes);
  const int64_t groups = conv.groups;
  const std::vector<GroupInput> inputs =
      (in_place ? groups_as_pixels : groups_copied_apart)(tactic, conv, device);
  const GroupsApart results(tactic, step.region.extents, groups, dtype_of(plan, step.operands[0]));
  CudnnConv call{.tf32 = uses_tf32(plan, step)};
  call.workspace_bytes = suits_tensor_cores(plan, step)
                             ? kWorkspaceBytes
                             : workspace_bytes_for(plan, step) / groups + kWorkspaceBytes;
  call.workspace = tactic.memory(tactic.scratch(DType::u8, call.workspace_bytes)).address;
  View weights = step.operands[1];
  weights.shape[0] /= groups;
  for (int64_t group = 0; group < groups; ++group) {
    call.conv = as_planar(inputs[group].conv);
    call.input = as_planar(tactic, inputs[group].view);
    call.weights = as_planar(
        tactic, dense_operand(tactic, weights, order_for(Need::channels_last, step.region.rank()), device));
    call.output = as_planar(tactic, results.group(group));
    tactic.add(call);
    weights.offset += weights.shape[0] * weights.strides[0];
  }
  add_epilogue_apart(tactic, results.buffer(), results.offset_at(loop_variables(step.region.extents)),
                     device);
  return tactic.finish();
}

Tactic cudnn_tactic(TacticWriter tactic, const DeviceSpec& device, const View& dense,
                    const std::optional<Fusible>& fusible, int choice) {
  const Plan& plan = tactic.plan();
  const Step& step = tactic.step();
  const int rank = step.region.rank();
  const DType dtype = dtype_of(plan, step.operands[0]);
  const Axes order = order_for(Need::channels_last, rank);
  const auto describe = [&](const View& view) { return as_planar(tactic, view); };
  CudnnConv call{.conv = as_planar(std::get<Conv>(step.attributes)), .choice = choice};
  const View input = dense_operand(tactic, step.operands[0], order, device);
  const View weights = dense_operand(tactic, step.operands[1], order, device);
  call.input = describe(input);
  call.weights = describe(weights);
  if (fusible && fusible->bias) {
    Shape shape(rank, 1);
    shape[1] = dense.shape[1];
    View bias = layout_in_order(shape, order, 1);
    bias.buffer = tactic.packed_in_order(*fusible->bias, {0}, dtype).buffer;
    call.bias = describe(bias);
  }
  const View output = add_call(tactic, call, dense, fusible, describe);
  if (has_groups(step)) add_grouped_epilogue(tactic, input, weights, output);
  if (has_groups(step) || fusible) {
    add_pooling(tactic, device);
  } else {
    add_epilogue_apart(tactic, output, device);
  }
  return tactic.finish();
}

Tactic cublas_tactic(TacticWriter tactic, const DeviceSpec& device, const View& dense,
                     const std::optional<Fusible>& fusible, int choice) {
  const Plan& plan = tactic.plan();
  const Step& step = tactic.step();
  const int rank = step.region.rank();
  const DType dtype = dtype_of(plan, step.operands[0]);
  const auto describe = [&](const View& view) {
    const int64_t batch = element_count({view.shape.begin(), view.shape.end() - 2});
    return Strided{tactic.address_of(view),
                   tactic.memory(view.buffer).dtype,
                   {batch, view.shape[rank - 2], view.shape[rank - 1]},
                   {rank > 2 ? view.strides[rank - 3] : 0, view.strides[rank - 2], view.strides[rank - 1]}};
  };
  CublasMatmul call{.choice = choice};
  Axes order = order_for(Need::left_matrix, rank);
  const View& left = step.operands[0];
  const View& right = step.operands[1];
  call.left = describe(is_constant(plan, left) ? tactic.packed_in_order(left, order, dtype) : left);
  std::swap(order[rank - 2], order[rank - 1]);
  call.right = describe(is_constant(plan, right) ? tactic.packed_in_order(right, order, dtype) : right);
  if (fusible && fusible->bias) {
    const View bias = tactic.packed_in_order(*fusible->bias, {0}, dtype);
    call.bias = Strided{tactic.address_of(bias), dtype, bias.shape, bias.strides};
  }
  const View output = add_call(tactic, call, dense, fusible, describe);
  if (!fusible) add_epilogue_apart(tactic, output, device);
  return tactic.finish();
}

template <typename Make>
std::vector<Candidate> propose_calls(const Plan& plan, const Step& step, const DeviceSpec& device,
                                     bool dynamic, const char* library, Need layout, Make make) {
  const DType dtype = dtype_of(plan, step.operands[0]);
  if (!is_float(dtype) || dtype == DType::f64) return {};
  const Axes order = order_for(layout, step.region.rank());
  const View dense = layout_in_order(step.region.extents, order, 1);
  const auto fusible = has_groups(step) ? std::nullopt : as_fusible(plan, step, dense, order.back());
  std::vector<Candidate> candidates;
  const auto offer = [&](const std::optional<Fusible>& fused, int choice) {
    candidates.push_back(
        {fmt::format("{} {} {}", library, fused ? "fused" : "plain", choice), [=, &plan, &step] {
           return make({plan, step, dynamic}, device, dense, fused, choice);
         }});
  };
  for (int choice = 0; choice < 3; ++choice) offer(fusible, choice);
  if (fusible && (fusible->bias || fusible->residual)) offer(std::nullopt, 0);
  return candidates;
}

}  // namespace

std::vector<Candidate> propose_cudnn(const Plan& plan, const Step& step, const DeviceSpec& device,
                                     bool dynamic) {
  if (!device.has_cudnn || step.region.rank() < 3 || step.region.rank() > 5) return {};
  if (has_groups(step) && !has_countable_pixels(planar_form(plan, step))) return {};
  std::vector<Candidate> candidates =
      propose_calls(plan, step, device, dynamic, "cudnn", Need::channels_last, cudnn_tactic);
  if (candidates.empty()) return {};
  const Conv& conv = std::get<Conv>(step.attributes);
  if (conv.groups == 1 || conv.groups > kMostGroupsApart) return candidates;
  const auto by_groups = [&plan, &step, device, dynamic](bool in_place) {
    return cudnn_by_groups({plan, step, dynamic}, device, in_place);
  };
  candidates.insert(candidates.begin(), {"cudnn by groups", std::bind_front(by_groups, false)});
  if (conv.pads_before.back() > 0)
    candidates.push_back({"cudnn by groups, in place", std::bind_front(by_groups, true)});
  return candidates;
}

std::vector<Candidate> propose_cublas(const Plan& plan, const Step& step, const DeviceSpec& device,
                                      bool dynamic) {
  if (!device.has_cublas) return {};
  return propose_calls(plan, step, device, dynamic, "cublas", Need::left_matrix, cublas_tactic);
}

}  // namespace outpace::cuda
