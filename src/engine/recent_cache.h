#pragma once

#include <algorithm>
#include <list>
#include <utility>

namespace outpace {

// The few values used most recently. Not safe for concurrent use.
template <typename Key, typename Held>
class RecentCache {
 public:
  explicit RecentCache(size_t capacity) : capacity_(capacity) {}

  Held* find(const Key& key) {
    const auto found =
        std::find_if(entries_.begin(), entries_.end(), [&](const auto& entry) { return entry.first == key; });
    if (found == entries_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found);
    return &found->second;
  }

  Held& insert(Key key, Held value) {
    if (entries_.size() == capacity_) entries_.pop_back();
    return entries_.emplace_front(std::move(key), std::move(value)).second;
  }

 private:
  size_t capacity_;
  std::list<std::pair<Key, Held>> entries_;
};

}  // namespace outpace
