#pragma once

#include <outpace/outpace.h>

#include <vector>

#include "base/interruption.h"
#include "engine/signature.h"

// NOLINTNEXTLINE(readability-identifier-naming)
struct outpace_options {
  outpace::EngineOptions engine{.cache = outpace::DiskCache(outpace::DiskCache::default_folder())};
  std::vector<outpace::ShapeRange> shape_sets;
  std::vector<std::vector<outpace::NamedTensor>> samples;
  std::map<std::string, outpace::Tensor> initializers;
  std::string data_folder;
  outpace_progress progress = nullptr;
  void* user = nullptr;
  outpace::InterruptCallback interrupt;
};
