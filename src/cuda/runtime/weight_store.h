#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "cuda/tune/constants.h"

namespace outpace::cuda {

// The constants of an engine's programs on the GPU, each form of each tensor uploaded once. A tensor keeps
// its forms while some program uses any of them, so one that only small shapes need outlasts their programs.
// Any thread may use it.
class WeightStore {
 public:
  struct Forms;

  // What one program uses.
  struct Weights {
    std::map<std::string, DeviceMemory> memory;  // by constant_key
    std::vector<std::shared_ptr<Forms>> tensors;
    int64_t bytes = 0, uploaded_bytes = 0;
  };

  Weights provide(const Plan& plan, const Tactics& tactics, HostConstants& constants, const Stream& stream);

 private:
  std::shared_ptr<Forms> forms_of(const Tensor& tensor);

  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<Forms>> tensors_;  // by identity
};

}  // namespace outpace::cuda
