#pragma once

#include "cuda/driver/device_graph.h"
#include "cuda/driver/kernels.h"
#include "plan/weight_store.h"

namespace outpace::cuda {

// A GPU as one engine uses it, with what the engine's programs share.
struct Gpu {
  int ordinal = 0;
  DeviceSpec device;
  KernelStore kernels;
  WeightStore<DeviceMemory> weights;
  KeyedMutex<int> uploading;  // with one key, so that no weight is uploaded twice
};

// What all contexts of a program share. Nothing in it changes after the build.
struct Image {
  std::shared_ptr<Gpu> gpu;
  CUcontext context = nullptr;
  Plan plan;  // with arena offsets, and with scratch buffers added
  ProgramSummary summary;
  std::vector<Tactic> tactics;                 // by step
  std::vector<std::vector<BufferId>> scratch;  // by step
  std::vector<int64_t> counter_offsets;        // by step, in bytes; the last is their end
  StepOrder schedule;
  std::shared_ptr<Kernels> kernels;
  std::map<std::string, DeviceMemory> weights;  // by constant_key
  std::vector<WeightStore<DeviceMemory>::Claim> claims;
  bool is_for_many_sizes = false;
};

// Chooses and compiles tactics, assigns memory and uploads the weights.
std::unique_ptr<Program> build_program(std::shared_ptr<Gpu> gpu, Plan plan, const BuildOptions& options);

}  // namespace outpace::cuda
