#include "cpu/lowering.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "base/error.h"
#include "base/mappings.h"
#include "cpu/team_interruption.h"
#include "cpu/threads.h"
#include "cpu/tile/program.h"
#include "cpu/tile/reductions.h"
#include "cpu/tile/run_copies.h"
#include "plan/epilogue.h"
#include "plan/strides.h"

namespace outpace::cpu {
namespace {

constexpr double kFlopsPerCycle = 32, kBytesPerCycle = 16, kInstructionsPerCycle = 4;
// Reading one byte of a mapped file can make this much resident, as it does after the file was just written.
constexpr int64_t kFaultBytes = 2 << 20;

Kernel region_kernel(const Region& region, const std::vector<Buffer>& buffers, int available_threads) {
  const auto program = std::make_shared<const TileProgram>(compile_region(region, buffers));
  const double instructions =
      static_cast<double>(element_count(region.extents)) * static_cast<double>(region.code.size());
  const int threads = threads_for(instructions / kInstructionsPerCycle, available_threads);
  constexpr double kInstructionsBetweenChecks = 1e7;
  const double share = kInstructionsBetweenChecks / std::max(instructions, kInstructionsBetweenChecks);
  const auto at_once = std::max<int64_t>(std::llround(share * static_cast<double>(program->blocks())), 1);
  const auto launch = [program, threads, at_once](const Memory& memory) {
    const std::vector<Index::Span> runs = program->needed_blocks(memory.bounds);
    int64_t count = 0;
    for (const auto [first, last] : runs) count += last + 1 - first;
    TeamInterruption interruption;
    // A share counts only the blocks that are needed.
    share_out(count <= 1 ? 1 : threads, count, [&](int thread, int64_t begin, int64_t end) {
      for (const auto [first, last] : runs) {
        const int64_t stop = std::min(first + end, last + 1);
        for (int64_t block = first + std::max<int64_t>(begin, 0);
             block < stop && !interruption.is_requested(thread); block += at_once)
          program->run(memory.buffers.data(), memory.workspaces[thread], block,
                       std::min(block + at_once, stop));
        begin -= last + 1 - first;
        end -= last + 1 - first;
      }
    });
  };
  return {"tiles", launch, program->workspace_bytes};
}

}  // namespace

Axes row_major_order(size_t rank) {
  Axes order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

View permuted(const View& view, const Axes& order) {
  View result{view.buffer, view.offset};
  for (const int axis : order) {
    result.shape.push_back(view.shape[axis]);
    result.strides.push_back(view.strides[axis]);
  }
  return result;
}

bool is_dense(const View& view, const Axes& order) {
  const Shape dense = layout_in_order(view.shape, order, 1).strides;
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    if (view.shape[axis] > 1 && view.strides[axis] != dense[axis]) return false;
  }
  return true;
}

Lowering::Lowering(Plan& plan, int threads, WeightStore<Tensor>& weights, bool keeps_claims)
    : plan_(plan),
      threads_(threads),
      users_(plan.buffers.size()),
      weights_(weights),
      keeps_claims_(keeps_claims) {
  for (Step& step : plan.steps) {
    for (const BufferId id : step.reads) users_[id].push_back(&step);
    for (const BufferId id : step.writes) users_[id].push_back(&step);
  }
}

std::vector<Kernel> Lowering::end_step() {
  for (const BufferId id : step_->reads) {
    Buffer& buffer = plan_.buffers[id];
    if (buffer.space != Space::constant || is_read(id) || users_[id].back() != step_) continue;
    buffer.data = Tensor();
  }
  if (!keeps_claims_) claims_.clear();
  return std::exchange(kernels_, {});
}

int Lowering::threads_for_step() const {
  return threads_for(
      static_cast<double>(step_->flops) / kFlopsPerCycle + static_cast<double>(step_->bytes) / kBytesPerCycle,
      threads_);
}

void Lowering::add_kernel(Kernel kernel, const std::vector<View>& accessed) {
  for (const View& view : accessed) read_.insert(view.buffer);
  kernels_.push_back(std::move(kernel));
}

void Lowering::add_region(const Region& region) {
  const auto add_scratch = [this](DType dtype, int64_t elements) { return add_buffer(dtype, elements); };
  for (const Region& part : with_split_reductions(region, add_scratch)) {
    for (const Instruction& instruction : part.code) {
      if (instruction.code == Code::load) read_.insert(instruction.buffer);
    }
    std::optional<Kernel> move = run_copy_kernel(part, plan_.buffers, threads_);
    kernels_.push_back(move ? std::move(*move) : region_kernel(part, plan_.buffers, threads_));
  }
}

BufferId Lowering::add_buffer(DType dtype, int64_t elements) {
  const auto id = static_cast<BufferId>(plan_.buffers.size());
  plan_.buffers.push_back({Space::arena, dtype, elements});
  step_->writes.push_back(id);
  return id;
}

View Lowering::add_scratch(DType dtype, const Shape& shape, const Axes& order) {
  View view = layout_in_order(shape, order, 1);
  view.buffer = add_buffer(dtype, element_count(shape));
  return view;
}

Tensor Lowering::shared_form(BufferId constant, const std::string& form,
                             const std::function<Tensor()>& make) {
  auto& forms = *claims_.emplace_back(weights_.claim(plan_.buffers[constant].data));
  if (std::optional<Tensor> known = forms.find(form)) return *known;
  const Tensor made = make();
  prepared_bytes_ += made.byte_size();
  release_pages_after_reading(made.byte_size());
  return forms.keep(form, made);
}

// A constant may be a folded copy, so the pages that it came from are not known. Releasing all takes longer
// for a larger model, and so comes less often.
void Lowering::release_pages_after_reading(int64_t bytes) {
  unreleased_bytes_ += std::max(bytes, kFaultBytes);
  if (unreleased_bytes_ < 2 * kFaultBytes + prepared_bytes_ / 64) return;
  release_all_pages();
  unreleased_bytes_ = 0;
}

View Lowering::prepared(const View& constant, const std::string& form, const std::function<Tensor()>& make) {
  const std::string name = fmt::format("{} {} {} {}", constant.offset, to_string(constant.shape),
                                       to_string(constant.strides), form);
  if (const auto known = prepared_.find({constant.buffer, name}); known != prepared_.end())
    return known->second;
  const Tensor tensor = shared_form(constant.buffer, name, make);
  const View view{static_cast<BufferId>(plan_.buffers.size()), 0, tensor.shape(),
                  row_major_strides(tensor.shape())};
  plan_.buffers.push_back(
      {.space = Space::constant, .dtype = tensor.dtype(), .elements = tensor.size(), .data = tensor});
  return prepared_[{constant.buffer, name}] = view;
}

Tensor Lowering::kept(BufferId constant) {
  const Buffer& buffer = plan_.buffers[constant];
  const Tensor& data = buffer.data;
  if (data.dtype() != buffer.dtype) {
    return shared_form(constant, std::string(name_of(buffer.dtype)),
                       [&] { return data.converted(buffer.dtype); });
  }
  if (data.byte_size() >= kFaultBytes || !is_in_mapping(data.content())) return data;
  return shared_form(constant, "copy", [&] {
    Tensor copy(data.dtype(), data.shape());
    std::ranges::copy(data.content(), copy.data<char>());
    return copy;
  });
}

View Lowering::copied(const View& view, DType dtype, const Axes& order, size_t filled_axes) {
  View source = view;
  for (size_t i = 0; i + filled_axes < order.size(); ++i) {
    if (view.strides[order[i]] == 0) source.shape[order[i]] = 1;
  }
  View copy = layout_in_order(source.shape, order, 1);
  if (is_constant(view)) {
    const View ordered = permuted(source, order);
    const auto make = [&] { return constant_elements(plan_, ordered).converted(dtype); };
    copy.buffer = prepared(ordered, std::string(name_of(dtype)), make).buffer;
  } else {
    copy.buffer = add_buffer(dtype, element_count(source.shape));
    add_region(copying(source, dtype, copy.buffer, copy.offset_at(loop_variables(source.shape))));
  }
  for (size_t axis = 0; axis < view.shape.size(); ++axis) {
    if (copy.shape[axis] != view.shape[axis]) copy.strides[axis] = 0;
  }
  copy.shape = view.shape;
  return copy;
}

std::optional<View> Lowering::plain_destination() const {
  const std::optional<EpilogueChain> chain = as_chain(*step_);
  if (!chain || !chain->links.empty() || dtype_of(chain->destination) != DType::f32) return std::nullopt;
  return chain->destination;
}

bool Lowering::can_overwrite(const View& source, const View& destination) const {
  const auto is_whole = [&](const View& view) {
    const Buffer& buffer = plan_.buffers[view.buffer];
    return buffer.space == Space::arena && buffer.elements == element_count(view.shape);
  };
  const auto is_source = [&](const auto& access) { return access.buffer == source.buffer; };
  return is_whole(source) && is_whole(destination) && source.shape == destination.shape &&
         dtype_of(source) == dtype_of(destination) && std::ranges::none_of(step_->operands, is_source) &&
         std::ranges::count_if(step_->region.code, is_source) == 1 && users_[source.buffer].back() == step_;
}

void Lowering::overwrite(BufferId source, BufferId destination) {
  for (Step* step : users_[destination]) {
    for (std::vector<BufferId>* accessed : {&step->reads, &step->writes}) {
      std::ranges::replace(*accessed, destination, source);
      std::ranges::sort(*accessed);
    }
    for (View& operand : step->operands) {
      if (operand.buffer == destination) operand.buffer = source;
    }
    for (Instruction& instruction : step->region.code) {
      if (instruction.buffer == destination) instruction.buffer = source;
    }
  }
  users_[source] = std::move(users_[destination]);
}

void Lowering::add_epilogue(const View& result) {
  add_region(
      reading_result_from(step_->region, result.buffer, result.offset_at(loop_variables(result.shape))));
}

}  // namespace outpace::cpu
