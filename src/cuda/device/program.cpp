#include "cuda/device/program.h"

#include <mutex>

#include "cuda/device/context.h"
#include "cuda/device/log.h"
#include "cuda/device/seal.h"
#include "cuda/device/tuner.h"
#include "plan/arena.h"

namespace outpace::cuda {
namespace {

class CudaProgram : public Program {
 public:
  CudaProgram(std::shared_ptr<const Image> image, Seal decisions, std::unique_ptr<Context> first_context)
      : image_(std::move(image)), decisions_(std::move(decisions)), spare_(std::move(first_context)) {}

  const Plan& plan() const override { return image_->plan; }
  const ProgramSummary& summary() const override { return image_->summary; }

  std::unique_ptr<Context> make_context() const override {
    if (const std::lock_guard lock(mutex_); spare_) return std::move(spare_);
    const ContextScope scope(image_->context);
    return std::make_unique<CudaContext>(image_, std::make_unique<Launcher>(image_->kernels));
  }

  std::string seal() const override {
    return encode_seal({decisions_.device, decisions_.choices, image_->kernels->cubins()});
  }

 private:
  std::shared_ptr<const Image> image_;
  Seal decisions_;  // without the cubins
  mutable std::mutex mutex_;
  mutable std::unique_ptr<Context> spare_;  // made by the build, to prove the graph and count its launches
};

std::string identity_of(const DeviceSpec& device) {
  return fmt::format("{} ({}, {} multiprocessors)", device.name, device.architecture(),
                     device.multiprocessors);
}

// Cubins are keyed by content, so they serve wherever they fit. Choices were measured on one kind of GPU.
Seal open_seal(std::string_view bytes, const DeviceSpec& device, std::vector<std::string>& notes) {
  if (bytes.empty()) return {};
  std::optional<Seal> seal = decode_seal(bytes);
  if (!seal) {
    notes.emplace_back(
        "the saved tactics are for another back end or release, or damaged, and were chosen again");
    return {};
  }
  if (seal->device != identity_of(device)) {
    notes.push_back(fmt::format("the saved tactics are for {}, and were chosen again for {}", seal->device,
                                identity_of(device)));
    seal->choices.clear();
  }
  return std::move(*seal);
}

void upload_weights(Build& build, Image& image) {
  const Tactics tactics = pointers_to(image.tactics);
  build.constants.prepare(tactics);
  Layout layout;
  image.weight_offsets = build.constants.place(tactics, layout);
  image.weights = DeviceMemory(layout.bytes(), "the weights");
  build.constants.upload(image.weight_offsets, image.weights, build.launcher->stream());
  build.summary.weight_bytes = layout.bytes();
  for (Tactic& tactic : image.tactics) {
    for (PackedConstant& packed : tactic.packed)
      packed.make = nullptr;  // they refer to the plan as it is now
  }
}

void add_scratch_buffers(Image& image) {
  Plan& plan = image.plan;
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    std::vector<BufferId>& buffers = image.scratch.emplace_back();
    for (const int64_t bytes : image.tactics[step].scratch_bytes) {
      buffers.push_back(static_cast<BufferId>(plan.buffers.size()));
      plan.buffers.push_back({Space::arena, DType::u8, bytes});
      plan.steps[step].writes.push_back(buffers.back());
    }
  }
}

void schedule(Build& build, Image& image) {
  const bool branches = !build.options.disabled.contains("branches");
  add_scratch_buffers(image);
  const ArenaSize arena = assign_arena(image.plan, branches);
  build.summary.arena_bytes = arena.bytes;
  build.summary.peak_live_bytes = arena.peak_live_bytes;
  if (branches) image.schedule.dependencies = step_dependencies(image.plan);
  image.schedule.programmatic = build.uses_programmatic_edges();
}

}  // namespace

std::unique_ptr<Program> build_program(int ordinal, const DeviceSpec& device, Plan plan,
                                       const BuildOptions& options, const std::vector<std::string>& forced) {
  PhaseLog phases;
  const auto image = std::make_shared<Image>(Image{primary_context(ordinal), std::move(plan)});
  const ContextScope scope(image->context);
  phases.end_phase("start CUDA");

  std::vector<std::string> notes;
  Seal seal = open_seal(options.seal.view, device, notes);
  image->kernels = std::make_shared<Kernels>(device, std::move(seal.cubins));
  Build build{image->plan, device, options, image->kernels};
  build.summary.notes = std::move(notes);
  Selection selection = select_tactics(build, {seal.choices, forced});
  image->tactics = std::move(selection.tactics);
  image->kernels->keep_only(pointers_to(image->tactics));
  build.summary.kernels_compiled = image->kernels->compiled_count();
  phases.end_phase("select tactics, in all");

  upload_weights(build, *image);
  phases.end_phase("pack and upload weights");
  schedule(build, *image);
  image->summary = std::move(build.summary);
  auto context = std::make_unique<CudaContext>(image, std::move(build.launcher));
  image->summary.launches = context->graph().kernel_count();
  std::ranges::copy(context->graph().notes(), std::back_inserter(image->summary.notes));
  phases.end_phase("make the graph");
  return std::make_unique<CudaProgram>(image, Seal{identity_of(device), std::move(selection.choices)},
                                       std::move(context));
}

}  // namespace outpace::cuda
