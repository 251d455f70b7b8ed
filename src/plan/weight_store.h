#pragma once

#include <mutex>

#include "base/caches.h"
#include "base/fingerprint.h"
#include "base/tensor.h"

namespace outpace {

// The forms, such as packed or uploaded copies, that a back end has made of constants. Its programs share
// them. A constant keeps all its forms while some program claims it. Any thread may use it.
template <typename Form>
class WeightStore {
 public:
  class Forms {
   public:
    explicit Forms(Tensor constant) : constant_(std::move(constant)) {}

    std::optional<Form> find(const std::string& name) {
      const std::lock_guard lock(lock_);
      const Form* found = by_name_.find(name);
      return found != nullptr ? std::optional(*found) : std::nullopt;
    }

    Form keep(const std::string& name, Form form) {
      const std::lock_guard lock(lock_);
      return by_name_.insert(name, std::move(form));
    }

   private:
    static constexpr size_t kMostForms = 16;  // a layout or a slice may differ for every shape

    Tensor constant_;  // held, so that the next shape need not fold it again
    std::mutex lock_;
    LruCache<std::string, Form> by_name_{kMostForms};
  };
  using Claim = std::shared_ptr<Forms>;

  Claim claim(const Tensor& constant) {
    const Fingerprint key = fingerprint_of(constant, constant.dtype(), constant.size());
    const std::lock_guard lock(lock_);
    return constants_.find_or_make(key, constant);
  }

 private:
  std::mutex lock_;
  WeakCache<Fingerprint, Forms> constants_;
};

}  // namespace outpace
