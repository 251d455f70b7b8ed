#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "base/tensor.h"

namespace outpace {

// What the builds of one model know about its constants, so that each is computed and read once, and has
// the same address in every plan. Any number of threads may use it.
class ConstantCache {
 public:
  // Stands for a run of bytes: a digest of the bytes themselves, or of how they are computed.
  using Key = std::string;

  // A tensor of the model, which is from now on known by its address, and kept alive.
  void add_weight(const Tensor& tensor);

  // Reads the elements only of a tensor that is small or unknown.
  Key key_of(const Tensor& tensor);

  // A shared tensor can be found for as long as a copy of it is held elsewhere, and no longer.
  std::optional<Tensor> find(const Key& key, DType dtype, const Shape& shape);
  Tensor share(const Key& key, const Tensor& tensor);  // or the one that is already shared under that key
  Tensor share(const Tensor& tensor);                  // under its own key

  // Small results of reading large tensors. The most recent are kept, up to a fixed size in all.
  std::optional<Tensor> recall(const Key& key);
  void remember(const Key& key, const Tensor& result);
  double answer(const Key& subject, std::string_view question, const std::function<double()>& work_out);

  struct Counts {
    int64_t entries = 0;
    int64_t bytes_added = 0;  // ever, by computing what was not found
  };
  Counts counts();

 private:
  struct Owner {
    Key key;
    std::weak_ptr<const Tensor> tensor;
  };

  std::optional<Key> known_key(const Tensor& tensor);
  std::shared_ptr<const Tensor> enter(const Key& key, const Tensor& tensor);
  void keep(const Key& key, const Tensor& result);
  void drop_expired();

  std::mutex lock_;
  std::vector<std::shared_ptr<const Tensor>> weights_;
  std::unordered_map<Key, std::weak_ptr<const Tensor>> by_key_;
  std::unordered_map<const std::byte*, Owner> by_address_;
  size_t next_sweep_ = 0;
  std::unordered_map<Key, Tensor> recent_, older_;
  int64_t recent_bytes_ = 0, bytes_added_ = 0;
};

}  // namespace outpace
