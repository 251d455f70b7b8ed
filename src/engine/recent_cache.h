#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <utility>

#include "plan/backend.h"

namespace outpace {

// The values used most recently, bounded in number and in bytes. Not safe for concurrent use.
template <typename Key, typename Held>
class RecentCache {
 public:
  explicit RecentCache(size_t capacity) : capacity_(capacity) {}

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
    while (entries_.size() >= capacity_ || (bytes_ > kBudget && entries_.size() >= kKeptAtAnySize)) {
      bytes_ -= entries_.back().bytes;
      positions_.erase(entries_.back().key);
      entries_.pop_back();
    }
    entries_.push_front({key, std::move(value), bytes});
    positions_[key] = entries_.begin();
    return entries_.front().value;
  }

 private:
  static constexpr int64_t kBudget = int64_t{1} << 30;
  static constexpr size_t kKeptAtAnySize = 4;

  struct Entry {
    Key key;
    Held value;
    int64_t bytes;
  };

  size_t capacity_;
  int64_t bytes_ = 0;
  std::list<Entry> entries_;
  std::map<Key, typename std::list<Entry>::iterator> positions_;
};

constexpr size_t kRecentPrograms = 1024;

// About what it takes to keep a program and a context of it, which share weights and arena with others.
inline int64_t bytes_to_keep(const Program* program) {
  constexpr int64_t kBytesOfAStep = 16 << 10;
  if (program == nullptr) return 0;
  return program->summary().weight_bytes_prepared + kBytesOfAStep * std::ssize(program->plan().steps);
}

}  // namespace outpace
