#pragma once

#include <memory>

#include "cuda/driver/command.h"

struct cublasLtContext;

namespace outpace::cuda {

bool cublas_installed();
Component cublas_component();  // loads the library

class CublasProducts {
 public:
  Command command_for(const CublasMatmul& product, const Locator& locate);

 private:
  std::shared_ptr<cublasLtContext> handle_;
};

}  // namespace outpace::cuda
