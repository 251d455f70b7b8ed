#pragma once

#include <map>
#include <memory>
#include <string>

#include "cuda/driver/command.h"

struct cudnnContext;

namespace outpace::cuda {

bool cudnn_installed();
Component cudnn_component();  // loads the library

class CudnnConvolutions {
 public:
  Command command_for(const CudnnConv& conv, const Locator& locate);

 private:
  class Engines;

  std::shared_ptr<cudnnContext> handle_;
  std::map<std::string, std::shared_ptr<Engines>> engines_;  // by problem, since finding them is slow
};

}  // namespace outpace::cuda
