#pragma once

#include <memory>
#include <vector>

#include "cuda/device/constants.h"
#include "cuda/device/device_graph.h"

namespace outpace::cuda {

// What all contexts of a program share. Nothing in it changes after the build.
struct Image {
  CUcontext context = nullptr;
  Plan plan;  // with arena offsets, and with scratch buffers added
  ProgramSummary summary;
  std::vector<Tactic> tactics;                 // by step
  std::vector<std::vector<BufferId>> scratch;  // by step
  Schedule schedule;
  std::shared_ptr<Kernels> kernels;
  DeviceMemory weights;
  ConstantOffsets weight_offsets;
};

}  // namespace outpace::cuda
