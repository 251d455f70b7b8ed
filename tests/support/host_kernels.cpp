#include "support/host_kernels.h"

#include <algorithm>
#include <deque>

#include "base/error.h"
#include "plan/fault_record.h"
#include "support/fibers.h"

namespace outpace::testing {
namespace {

// Poisoned bytes between poisoned margins.
class Allocation {
 public:
  explicit Allocation(int64_t size) : size_(size), memory_(DType::u8, {size + 2 * kMargin}) {
    std::fill_n(memory_.bytes(), memory_.size(), kPoison);
  }
  explicit Allocation(const Tensor& contents) : Allocation(contents.byte_size()) {
    std::copy_n(contents.bytes(), size_, data());
  }

  std::byte* data() const { return memory_.bytes() + kMargin; }

  void check_margins() const {
    for (const std::byte* margin : {memory_.bytes(), data() + size_})
      ensure(std::count(margin, margin + kMargin, kPoison) == kMargin, "a kernel writes inside its buffers");
  }

 private:
  static constexpr int64_t kMargin = 1024;
  static constexpr std::byte kPoison{0xFF};

  int64_t size_;
  Tensor memory_;
};

Allocation allocate(const Buffer& buffer, const std::vector<Tensor>& inputs) {
  if (buffer.space == Space::input) return Allocation(inputs[buffer.port]);
  if (buffer.space == Space::constant) return Allocation(buffer.data.converted(buffer.dtype));
  return Allocation(buffer.byte_size());
}

void run_tactic(const KernelLibrary& library, const cuda::Tactic& tactic,
                const std::vector<Allocation>& buffers) {
  std::vector<Allocation> scratch(tactic.scratch_bytes.begin(), tactic.scratch_bytes.end()), packed;
  for (const cuda::PackedConstant& constant : tactic.packed) packed.emplace_back(constant.make());
  const Allocation counters(Tensor::zeros(DType::u32, {tactic.counters}));
  for (const cuda::Launch& launch : tactic.launches) {
    const auto& kernel = std::get<cuda::KernelLaunch>(launch);
    std::vector<const Allocation*> used;
    std::vector<void*> arguments;
    std::deque<cuda::Number> numbers;
    for (const auto& argument : kernel.arguments) {
      if (const auto* number = std::get_if<cuda::Number>(&argument)) {
        arguments.push_back(numbers.emplace_back(*number).words.data());
        continue;
      }
      using Base = cuda::Address::Base;
      const auto& [base, index, byte_offset] = std::get<cuda::Address>(argument);
      used.push_back(
          base == Base::counters
              ? &counters
              : &(base == Base::buffer ? buffers : (base == Base::scratch ? scratch : packed))[index]);
      arguments.push_back(used.back()->data() + byte_offset);
    }
    run_grid(library.find(kernel), arguments.data(), kernel.grid[0], kernel.threads);
    for (const Allocation* allocation : used) allocation->check_margins();
  }
  const int64_t bytes = tactic.counters * size_of(DType::u32);
  ensure(std::count(counters.data(), counters.data() + bytes, std::byte{0}) == bytes,
         "counters return to zero");
}

Plan plan_for_host(const Graph& graph, const cuda::DeviceSpec& device, Precision precision,
                   RangeChecks checks) {
  PlanOptions options = cuda::plan_options_for(device, precision);
  options.widest_attention = 0;
  options.cache_bytes = 0;  // so that small steps run in both directions too
  Plan plan = make_plan(graph, options);
  adopt_checks(plan, std::move(checks));
  return plan;
}

void choose_tactics(HostProgram& program, const cuda::DeviceSpec& device, int choice, bool dynamic) {
  const Switches switches{.libraries = false, .depthwise = false};
  for (const Step& step : program.plan->steps) {
    auto candidates = cuda::propose(*program.plan, step, device, switches, dynamic);
    const auto is_mma = [](const cuda::Candidate& candidate) { return candidate.name.starts_with("mma "); };
    const bool takes_mma = device.capability != 90 && std::ranges::any_of(candidates, is_mma);
    std::erase_if(candidates, [&](const cuda::Candidate& candidate) {
      return is_mma(candidate) != takes_mma || candidate.name.starts_with("wgmma ");
    });
    ensure(!candidates.empty(), "every step can run on the host");
    const cuda::Candidate& chosen = candidates[(choice + program.tactics.size()) % candidates.size()];
    program.tactics.push_back(chosen.make());
    program.names.push_back(chosen.name);
  }
}

}  // namespace

HostProgram::HostProgram(const Graph& graph, Precision precision, int choice, bool dynamic,
                         RangeChecks checks)
    : plan(std::make_shared<Plan>(
          plan_for_host(graph, cuda::DeviceSpec::h100(), precision, std::move(checks)))) {
  choose_tactics(*this, cuda::DeviceSpec::h100(), choice, dynamic);
}

HostProgram::HostProgram(const Graph& graph, const cuda::DeviceSpec& device, Precision precision, int choice,
                         bool dynamic)
    : plan(std::make_shared<Plan>(plan_for_host(graph, device, precision, {}))) {
  choose_tactics(*this, device, choice, dynamic);
}

std::vector<Tensor> HostProgram::run(const KernelLibrary& library, const std::vector<Tensor>& inputs) const {
  std::vector<Allocation> buffers;
  for (const Buffer& buffer : plan->buffers) buffers.push_back(allocate(buffer, inputs));
  for (const cuda::Tactic& tactic : tactics) run_tactic(library, tactic, buffers);
  std::vector<Tensor> outputs;
  for (const TensorInfo& output : plan->outputs) outputs.push_back(Tensor::zeros(output.dtype, output.shape));
  for (size_t id = 0; id < buffers.size(); ++id) {
    const Buffer& buffer = plan->buffers[id];
    if (buffer.space == Space::faults) outputs.emplace_back(buffer.dtype, Shape{buffer.elements});
    if (buffer.space != Space::output && buffer.space != Space::faults) continue;
    const Tensor& output = buffer.space == Space::output ? outputs[buffer.port] : outputs.back();
    std::copy_n(buffers[id].data(), buffer.byte_size(), output.bytes());
  }
  return outputs;
}

std::vector<const cuda::KernelLaunch*> launches_of(const std::vector<HostProgram>& programs) {
  std::vector<const cuda::KernelLaunch*> launches;
  for (const HostProgram& program : programs) {
    for (const cuda::Tactic& tactic : program.tactics) {
      for (const cuda::Launch& launch : tactic.launches)
        launches.push_back(&std::get<cuda::KernelLaunch>(launch));
    }
  }
  return launches;
}

}  // namespace outpace::testing
