#pragma once

#include <memory>
#include <vector>

#include "cuda/driver/device_graph.h"
#include "cuda/runtime/gpu.h"

namespace outpace::cuda {

// What all contexts of a program share. Nothing in it changes after the build.
struct Image {
  std::shared_ptr<Gpu> gpu;
  CUcontext context = nullptr;
  Plan plan;  // with arena offsets, and with scratch buffers added
  ProgramSummary summary;
  std::vector<Tactic> tactics;                 // by step
  std::vector<std::vector<BufferId>> scratch;  // by step
  StepOrder schedule;
  std::shared_ptr<Kernels> kernels;
  WeightStore::Weights weights;
};

}  // namespace outpace::cuda
