#include "ir/constant_cache.h"

#include "base/fingerprint.h"

namespace outpace {
namespace {

Tensor held_through(const std::shared_ptr<const Tensor>& owner, DType dtype, const Shape& shape) {
  return {dtype, shape, std::shared_ptr<std::byte>(owner, owner->bytes())};
}

}  // namespace

std::optional<Tensor> ConstantCache::find(const Fingerprint& key, DType dtype, const Shape& shape) {
  const std::lock_guard lock(lock_);
  const std::shared_ptr<const Tensor> owner = shared_.find(key);
  return owner ? std::optional(held_through(owner, dtype, shape).known_as(key)) : std::nullopt;
}

Tensor ConstantCache::share(const Fingerprint& key, const Tensor& tensor) {
  const std::lock_guard lock(lock_);
  return held_through(shared_.find_or_make(key, tensor), tensor.dtype(), tensor.shape()).known_as(key);
}

std::optional<Tensor> ConstantCache::recall(const Fingerprint& key) {
  const std::lock_guard lock(lock_);
  const Tensor* known = results_.find(key);
  return known != nullptr ? std::optional(*known) : std::nullopt;
}

void ConstantCache::remember(const Fingerprint& key, const Tensor& result) {
  constexpr int64_t kBytesOfAnEntry = 1024;
  const std::lock_guard lock(lock_);
  bytes_remembered_ += result.byte_size();
  results_.insert(key, result, kBytesOfAnEntry + result.byte_size());
}

double ConstantCache::answer(const Fingerprint& subject, std::string_view question,
                             const std::function<double()>& work_out) {
  const Fingerprint key = fingerprint_of(subject, question);
  if (const std::optional<Tensor> known = recall(key)) return known->real_at(0);
  const double result = work_out();
  remember(key, Tensor::of(DType::f64, {}, {result}));
  return result;
}

ConstantCache::Counts ConstantCache::counts() {
  const std::lock_guard lock(lock_);
  return {static_cast<int64_t>(shared_.size() + results_.size()), bytes_remembered_};
}

}  // namespace outpace
