#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/tensor.h"

namespace outpace::cpu {

// The packed and converted forms of constants, which the programs of one back end share. A constant is known
// by its address, and keeps its forms while some program claims it. Any thread may use it.
class WeightStore {
 public:
  struct Forms;
  using Claim = std::shared_ptr<Forms>;  // holds the constant, so that no other can take its address

  Claim claim(const Tensor& constant);
  // Calls `make` unless a form of that name is there.
  static Tensor form_of(const Claim& claim, const std::string& name, const std::function<Tensor()>& make);

 private:
  std::mutex lock_;
  std::map<std::tuple<const std::byte*, int64_t, DType>, std::weak_ptr<Forms>> constants_;
  size_t next_sweep_ = 0;
};

}  // namespace outpace::cpu
