#include "analysis/precision/emulation.h"

#include "cpu/backend.h"

namespace outpace::analysis {

EmulatedBackend::EmulatedBackend(std::function<PlanTarget(Precision)> target_at)
    : target_at_(std::move(target_at)), cpu_(cpu::make_backend(0)) {}

std::unique_ptr<Program> EmulatedBackend::build(Plan plan, const BuildOptions& options) const {
  plan.precision = Precision::fp32;  // the buffers keep their types, and the CPU needs no 16-bit arithmetic
  for (Buffer& buffer : plan.buffers) {
    if (buffer.space == Space::constant) buffer.data = buffer.data.converted(buffer.dtype);
  }
  return cpu_->build(std::move(plan), options);
}

}  // namespace outpace::analysis
