#pragma once

#include <memory>

#include "engine/pipeline.h"

namespace outpace {

// A back end that plans as another device does and runs the plan on the CPU. It rounds to 16 bits and TF32
// where that device would, and shares no kernel with it.
class EmulatedBackend : public Backend {
 public:
  // Fails in a build without the CPU back end.
  explicit EmulatedBackend(std::function<PlanTarget(Precision)> target_at);

  std::string device_name() const override { return "an emulation on " + cpu_->device_name(); }
  Precision default_precision() const override { return Precision::fp32; }
  bool has_tensor_cores() const override { return target_at_(Precision::fp32).has_tensor_cores; }
  PlanOptions plan_options(Precision precision) const override;
  DeviceLimits limits(Precision /*precision*/) const override { return cpu_->limits(Precision::fp32); }
  std::unique_ptr<Program> build(Plan plan, const BuildOptions& options) const override;
  std::unique_ptr<Queue> make_queue(std::optional<void*> stream) const override {
    return cpu_->make_queue(stream);
  }

 private:
  std::function<PlanTarget(Precision)> target_at_;
  std::unique_ptr<Backend> cpu_;
};

}  // namespace outpace
