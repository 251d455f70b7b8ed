// Builds the programs of the CUDA back end.

#include <mutex>

#include "cuda/driver/compiler.h"
#include "cuda/driver/log.h"
#include "cuda/runtime/compiled_blob.h"
#include "cuda/runtime/timer.h"
#include "cuda/tune/tuner.h"
#include "plan/arena.h"

namespace outpace::cuda {
namespace {

class CudaProgram : public Program {
 public:
  CudaProgram(std::shared_ptr<const Image> image, CompiledBlob decisions,
              std::unique_ptr<CudaContext> first_context)
      : image_(std::move(image)), decisions_(std::move(decisions)), spare_(std::move(first_context)) {}

  const Plan& plan() const override { return image_->plan; }
  const ProgramSummary& summary() const override { return image_->summary; }

  std::unique_ptr<Context> make_context_in(Workspace& workspace) const override {
    return context_in(workspace);
  }

  std::unique_ptr<Timer> make_timer(std::vector<Tensor> inputs, std::vector<Tensor> outputs) const override {
    const ContextScope scope(image_->context);
    Workspace workspace;
    return std::make_unique<CudaTimer>(context_in(workspace), std::move(inputs), std::move(outputs));
  }

  std::string compiled_blob() const override {
    const auto cubins = kernel_code();
    return encode_blob({decisions_.device, decisions_.choices, {cubins.begin(), cubins.end()}});
  }

  std::map<std::string, std::string_view> kernel_code() const override { return image_->kernels->cubins(); }

 private:
  std::unique_ptr<CudaContext> context_in(Workspace& workspace) const {
    const ContextScope scope(image_->context);
    if (std::unique_ptr<CudaContext> spare = take_spare(); spare && !workspace) {
      workspace = spare->workspace();
      return spare;
    }
    if (!workspace) workspace = std::make_shared<CudaWorkspace>(std::make_unique<Launcher>());
    return std::make_unique<CudaContext>(image_, std::static_pointer_cast<CudaWorkspace>(workspace));
  }

  std::unique_ptr<CudaContext> take_spare() const {
    const std::lock_guard lock(mutex_);
    return std::move(spare_);
  }

  std::shared_ptr<const Image> image_;
  CompiledBlob decisions_;  // without the cubins
  mutable std::mutex mutex_;
  mutable std::unique_ptr<CudaContext> spare_;  // if the build made one
};

std::string identity_of(const DeviceSpec& device) {
  return fmt::format("{} ({}, {} multiprocessors)", device.name, device.architecture(),
                     device.multiprocessors);
}

// Cubins are keyed by content, so they serve wherever they fit. Choices were measured on one kind of GPU.
CompiledBlob open_blob(std::string_view bytes, const DeviceSpec& device, std::vector<std::string>& notes) {
  if (bytes.empty()) return {};
  std::optional<CompiledBlob> blob = decode_blob(bytes);
  if (!blob) {
    notes.emplace_back(
        "the saved tactics are for another back end or release, or damaged, and were chosen again");
    return {};
  }
  if (blob->device != identity_of(device)) {
    notes.push_back(fmt::format("the saved tactics are for {}, and were chosen again for {}", blob->device,
                                identity_of(device)));
    blob->choices.clear();
  }
  return std::move(*blob);
}

void note_ptx(const Image& image, std::vector<std::string>& notes) {
  const auto code = image.kernels->cubins();
  if (std::ranges::none_of(code, [](const auto& kernel) { return is_ptx(kernel.second); })) return;
  notes.push_back(fmt::format(
      "NVRTC does not know {}, so the driver compiles the kernels from PTX, which is slower to start; "
      "install a later one, as with `pip install -U 'nvidia-cuda-nvrtc==13.*'`",
      image.gpu->device.architecture()));
}

// Those that no earlier program has uploaded go into one new block.
void upload_weights(Build& build, Image& image) {
  const auto turn = image.gpu->uploading.lock(0);
  ConstantUses missing;
  for (auto& [key, use] : constants_used_by(image.plan, pointers_to(image.tactics))) {
    image.claims.push_back(image.gpu->weights.claim(image.plan.buffers[use.source].data));
    if (const std::optional<DeviceMemory> uploaded = image.claims.back()->find(use.form)) {
      image.weights[key] = *uploaded;
    } else {
      missing[key] = std::move(use);
    }
  }
  if (!missing.empty()) {
    build.constants.prepare(missing);
    Layout layout;
    const ConstantOffsets offsets = build.constants.place(missing, layout);
    const DeviceMemory block(layout.bytes(), "the weights");
    build.constants.upload(offsets, block, build.launcher->stream());
    build.summary.weight_bytes_prepared = layout.bytes();
    for (const auto& [key, use] : missing) {
      image.weights[key] = block.part(offsets.at(key), build.constants.byte_size(key));
      image.gpu->weights.claim(image.plan.buffers[use.source].data)->keep(use.form, image.weights[key]);
    }
  }
  for (const auto& [key, memory] : image.weights)
    build.summary.weight_bytes += round_up(memory.bytes(), kAllocationAlignment);
  for (Tactic& tactic : image.tactics) {
    for (PackedConstant& packed : tactic.packed)
      packed.make = nullptr;  // they refer to the plan as it is now
  }
}

void add_scratch_buffers(Image& image) {
  Plan& plan = image.plan;
  image.counter_offsets = {0};
  for (size_t step = 0; step < plan.steps.size(); ++step) {
    std::vector<BufferId>& buffers = image.scratch.emplace_back();
    for (const int64_t bytes : image.tactics[step].scratch_bytes) {
      buffers.push_back(static_cast<BufferId>(plan.buffers.size()));
      plan.buffers.push_back({Space::arena, DType::u8, bytes});
      plan.steps[step].writes.push_back(buffers.back());
    }
    image.counter_offsets.push_back(
        image.counter_offsets.back() +
        round_up(image.tactics[step].counters * size_of(DType::u32), size_of(DType::u64)));
  }
}

void schedule(Build& build, Image& image) {
  add_scratch_buffers(image);
  const ArenaSize arena = assign_arena(image.plan, build.options.switches.branches);
  build.summary.arena_bytes = arena.bytes;
  build.summary.peak_live_bytes = arena.peak_live_bytes;
  image.schedule = build.order_of(image.plan);
}

// A build ahead of use proves its graph, and counts the kernels that the libraries put into it. One that a
// request waits for leaves the graph to the caller's workspace.
std::unique_ptr<CudaContext> make_first_context(Build& build, const std::shared_ptr<Image>& image) {
  ProgramSummary& summary = image->summary;
  if (build.options.is_awaited) {
    for (const Tactic& tactic : image->tactics) summary.launches += static_cast<int>(tactic.launches.size());
    return nullptr;
  }
  auto context =
      std::make_unique<CudaContext>(image, std::make_shared<CudaWorkspace>(std::move(build.launcher)));
  summary.launches = context->graph().kernel_count();
  std::ranges::copy(context->graph().notes(), std::back_inserter(summary.notes));
  return context;
}

}  // namespace

std::unique_ptr<Program> build_program(std::shared_ptr<Gpu> gpu, Plan plan, const BuildOptions& options) {
  PhaseLog phases;
  const DeviceSpec& device = gpu->device;
  CUcontext primary = primary_context(gpu->ordinal);
  const auto image = std::make_shared<Image>(Image{std::move(gpu), primary, std::move(plan)});
  image->is_for_many_sizes = options.dynamic_kernels;
  const ContextScope scope(image->context);
  phases.end_phase("start CUDA");

  std::vector<std::string> notes;
  CompiledBlob blob = open_blob(options.blob.view, device, notes);
  image->kernels = std::make_shared<Kernels>(device, blob.cubins, image->gpu->kernels);
  Build build{image->plan, device, options, image->kernels};
  build.summary.notes = std::move(notes);
  Selection selection = select_tactics(build, blob.choices);
  image->tactics = std::move(selection.tactics);
  image->kernels->settle_on(image->tactics);
  build.summary.kernels_compiled = image->kernels->compiled_count();
  note_ptx(*image, build.summary.notes);
  phases.end_phase("select tactics, in all");

  upload_weights(build, *image);
  phases.end_phase("pack and upload weights");
  schedule(build, *image);
  image->summary = std::move(build.summary);
  std::unique_ptr<CudaContext> context = make_first_context(build, image);
  phases.end_phase("make the graph");
  return std::make_unique<CudaProgram>(image, CompiledBlob{identity_of(device), std::move(selection.choices)},
                                       std::move(context));
}

}  // namespace outpace::cuda
