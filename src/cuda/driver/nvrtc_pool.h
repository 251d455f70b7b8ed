#pragma once

#include <nvrtc.h>

#include <memory>
#include <string>

#include "cuda/driver/loader.h"

namespace outpace::cuda {

struct Nvrtc {
  explicit Nvrtc(const std::string& name)
      : library(name, "install CUDA 13's NVRTC, as with `pip install 'nvidia-cuda-nvrtc==13.*'`") {}

  SharedLibrary library;

  OUTPACE_IMPORT(nvrtcVersion);
  OUTPACE_IMPORT(nvrtcGetErrorString);
  OUTPACE_IMPORT(nvrtcCreateProgram);
  OUTPACE_IMPORT(nvrtcDestroyProgram);
  OUTPACE_IMPORT(nvrtcCompileProgram);
  OUTPACE_IMPORT(nvrtcGetProgramLogSize);
  OUTPACE_IMPORT(nvrtcGetProgramLog);
  OUTPACE_IMPORT(nvrtcGetCUBINSize);
  OUTPACE_IMPORT(nvrtcGetCUBIN);
  OUTPACE_IMPORT(nvrtcGetPTXSize);
  OUTPACE_IMPORT(nvrtcGetPTX);
  OUTPACE_IMPORT(nvrtcGetNumSupportedArchs);
  OUTPACE_IMPORT(nvrtcGetSupportedArchs);

  void check(nvrtcResult result) const;
};

// The installed library, for questions.
const Nvrtc& nvrtc();

// A library to compile with, for as long as the result is held. NVRTC parses under one lock, for about a
// fifth of its time, so where many threads compile they are spread over several copies of it.
std::shared_ptr<const Nvrtc> borrow_nvrtc();

}  // namespace outpace::cuda
