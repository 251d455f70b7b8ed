#pragma once

#include <functional>
#include <mutex>

#include "base/caches.h"
#include "base/tensor.h"

namespace outpace {

// What the builds of one model know about its constants, so that each is computed and read once. A key is a
// constant's identity, or the fingerprint of how it is computed. Any number of threads may use it.
class ConstantCache {
 public:
  // A shared tensor can be found for as long as a copy of it is held elsewhere, and no longer.
  std::optional<Tensor> find(const Fingerprint& key, DType dtype, const Shape& shape);
  Tensor share(const Fingerprint& key, const Tensor& tensor);  // or the one that has that key already

  // Small results of reading large tensors. The most recent are kept, up to a fixed size in all.
  std::optional<Tensor> recall(const Fingerprint& key);
  void remember(const Fingerprint& key, const Tensor& result);
  double answer(const Fingerprint& subject, std::string_view question,
                const std::function<double()>& work_out);

  struct Counts {
    int64_t entries = 0;
    int64_t bytes_remembered = 0;  // ever
  };
  Counts counts();

 private:
  std::mutex lock_;
  WeakCache<Fingerprint, const Tensor> shared_;
  LruCache<Fingerprint, Tensor> results_{SIZE_MAX, 32 << 20};
  int64_t bytes_remembered_ = 0;
};

}  // namespace outpace
