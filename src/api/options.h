#pragma once

#include <outpace/outpace.h>

#include <vector>

#include "base/interruption.h"
#include "engine/initializers.h"
#include "engine/port_formats.h"

// NOLINTNEXTLINE(readability-identifier-naming)
struct outpace_options {
  outpace::EngineOptions engine{.cache = outpace::DiskCache(outpace::DiskCache::default_folder())};
  std::vector<outpace::ShapeRange> shape_sets;
  std::vector<std::vector<outpace::NamedTensor>> samples;
  outpace::Initializers initializers;
  std::vector<std::string> weight_files;
  outpace::PortFormats formats;
  std::string data_folder;
  outpace_progress progress = nullptr;
  void* user = nullptr;
  outpace::InterruptCallback interrupt;
};
