#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <memory>

namespace outpace {

// The two kinds of cache in memory. Neither is safe for concurrent use.

// The values used most recently, bounded in number and in bytes.
template <typename Key, typename Held>
class LruCache {
 public:
  explicit LruCache(size_t capacity, int64_t byte_budget = INT64_MAX)
      : capacity_(capacity), byte_budget_(byte_budget) {}

  size_t size() const { return entries_.size(); }

  Held* find(const Key& key) {
    const auto found = positions_.find(key);
    if (found == positions_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->value;
  }

  // Keeps the earlier value if the key has one.
  Held& insert(const Key& key, Held value, int64_t bytes = 0) {
    if (Held* earlier = find(key)) return *earlier;
    bytes_ += bytes;
    while (size() >= capacity_ || (bytes_ > byte_budget_ && size() >= kKeptAtAnySize)) {
      bytes_ -= entries_.back().bytes;
      positions_.erase(entries_.back().key);
      entries_.pop_back();
    }
    entries_.push_front({key, std::move(value), bytes});
    positions_[key] = entries_.begin();
    return entries_.front().value;
  }

 private:
  static constexpr size_t kKeptAtAnySize = 4;

  struct Entry {
    Key key;
    Held value;
    int64_t bytes;
  };

  size_t capacity_;
  int64_t byte_budget_, bytes_ = 0;
  std::list<Entry> entries_;
  std::map<Key, typename std::list<Entry>::iterator> positions_;
};

// Values that can be found for as long as they are held elsewhere.
template <typename Key, typename Held>
class WeakCache {
 public:
  size_t size() const { return entries_.size(); }

  std::shared_ptr<Held> find(const Key& key) const {
    const auto found = entries_.find(key);
    return found != entries_.end() ? found->second.lock() : nullptr;
  }

  template <typename... Arguments>
  std::shared_ptr<Held> find_or_make(const Key& key, const Arguments&... arguments) {
    if (std::shared_ptr<Held> earlier = find(key)) return earlier;
    if (size() >= next_sweep_) {
      std::erase_if(entries_, [](const auto& entry) { return entry.second.expired(); });
      next_sweep_ = 2 * size();
    }
    auto made = std::make_shared<Held>(arguments...);
    entries_[key] = made;
    return made;
  }

 private:
  std::map<Key, std::weak_ptr<Held>> entries_;
  size_t next_sweep_ = 0;
};

}  // namespace outpace
