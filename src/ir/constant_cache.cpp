#include "ir/constant_cache.h"

#include <utility>

#include "base/hash.h"

namespace outpace {
namespace {

// A Builder takes one such tensor for another of equal elements, so their keys must be equal too.
constexpr int64_t kMostComparedBytes = 4096;
constexpr int64_t kMostRecentBytes = 16 << 20;
constexpr int64_t kBytesOfAnEntry = 1024;

ConstantCache::Key digest_of(const Tensor& tensor) {
  return digest({tensor.data<char>(), static_cast<size_t>(tensor.byte_size())});
}

Tensor held_through(const std::shared_ptr<const Tensor>& owner, DType dtype, const Shape& shape) {
  return {dtype, shape, std::shared_ptr<std::byte>(owner, owner->bytes())};
}

}  // namespace

void ConstantCache::add_weight(const Tensor& tensor) {
  if (tensor.byte_size() <= kMostComparedBytes) return;
  const std::lock_guard lock(lock_);
  weights_.push_back(enter("weight " + std::to_string(weights_.size()), tensor));
}

// An address is trusted only while its owner lives, for until then the memory cannot have been reused.
std::optional<ConstantCache::Key> ConstantCache::known_key(const Tensor& tensor) {
  const std::lock_guard lock(lock_);
  const auto entry = by_address_.find(tensor.bytes());
  if (entry == by_address_.end()) return std::nullopt;
  const std::shared_ptr<const Tensor> owner = entry->second.tensor.lock();
  if (!owner || owner->byte_size() != tensor.byte_size()) return std::nullopt;
  return entry->second.key;
}

ConstantCache::Key ConstantCache::key_of(const Tensor& tensor) {
  std::optional<Key> key = tensor.byte_size() > kMostComparedBytes ? known_key(tensor) : std::nullopt;
  return key ? std::move(*key) : digest_of(tensor);
}

std::optional<Tensor> ConstantCache::find(const Key& key, DType dtype, const Shape& shape) {
  const std::lock_guard lock(lock_);
  const auto entry = by_key_.find(key);
  const std::shared_ptr<const Tensor> owner = entry == by_key_.end() ? nullptr : entry->second.lock();
  return owner ? std::optional(held_through(owner, dtype, shape)) : std::nullopt;
}

std::shared_ptr<const Tensor> ConstantCache::enter(const Key& key, const Tensor& tensor) {
  std::weak_ptr<const Tensor>& entry = by_key_[key];
  if (std::shared_ptr<const Tensor> owner = entry.lock()) return owner;
  auto owner = std::make_shared<const Tensor>(tensor);
  entry = owner;
  if (Owner& known = by_address_[tensor.bytes()]; known.tensor.expired()) known = {key, owner};
  if (by_key_.size() + by_address_.size() >= next_sweep_) drop_expired();
  return owner;
}

void ConstantCache::drop_expired() {
  std::erase_if(by_key_, [](const auto& entry) { return entry.second.expired(); });
  std::erase_if(by_address_, [](const auto& entry) { return entry.second.tensor.expired(); });
  next_sweep_ = 2 * (by_key_.size() + by_address_.size());
}

Tensor ConstantCache::share(const Key& key, const Tensor& tensor) {
  const std::lock_guard lock(lock_);
  bytes_added_ += tensor.byte_size();
  return held_through(enter(key, tensor), tensor.dtype(), tensor.shape());
}

Tensor ConstantCache::share(const Tensor& tensor) {
  const Key key = key_of(tensor);
  const std::lock_guard lock(lock_);
  return held_through(enter(key, tensor), tensor.dtype(), tensor.shape());
}

void ConstantCache::keep(const Key& key, const Tensor& result) {
  recent_bytes_ += kBytesOfAnEntry + result.byte_size();
  if (recent_bytes_ > kMostRecentBytes) {
    older_ = std::exchange(recent_, {});
    recent_bytes_ = 0;
  }
  recent_.emplace(key, result);
}

std::optional<Tensor> ConstantCache::recall(const Key& key) {
  const std::lock_guard lock(lock_);
  if (const auto entry = recent_.find(key); entry != recent_.end()) return entry->second;
  const auto entry = older_.extract(key);
  if (entry.empty()) return std::nullopt;
  keep(key, entry.mapped());
  return entry.mapped();
}

void ConstantCache::remember(const Key& key, const Tensor& result) {
  const std::lock_guard lock(lock_);
  bytes_added_ += result.byte_size();
  keep(key, result);
}

double ConstantCache::answer(const Key& subject, std::string_view question,
                             const std::function<double()>& work_out) {
  const Key key = subject + ' ' + std::string(question);
  if (const std::optional<Tensor> known = recall(key)) return known->real_at(0);
  const double result = work_out();
  remember(key, Tensor::of(DType::f64, {}, {result}));
  return result;
}

ConstantCache::Counts ConstantCache::counts() {
  const std::lock_guard lock(lock_);
  return {std::ssize(by_key_) + std::ssize(recent_) + std::ssize(older_), bytes_added_};
}

}  // namespace outpace
