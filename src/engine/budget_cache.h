#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <string>
#include <unordered_map>
#include <utility>

namespace outpace {

// The values used most recently, bounded in number and in bytes. Not safe for concurrent use.
template <typename Held>
class BudgetCache {
 public:
  explicit BudgetCache(size_t capacity) : capacity_(capacity) {}

  Held* find(const std::string& key) {
    const auto found = positions_.find(key);
    if (found == positions_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return &found->second->value;
  }

  // Keeps the earlier value if the key has one.
  Held& insert(const std::string& key, Held value, int64_t bytes = 0) {
    if (Held* earlier = find(key)) return *earlier;
    bytes_ += bytes;
    budget_ = std::max(budget_, kLargestThatFit * bytes);
    while (!entries_.empty() && (entries_.size() >= capacity_ || bytes_ > budget_)) {
      bytes_ -= entries_.back().bytes;
      positions_.erase(entries_.back().key);
      entries_.pop_back();
    }
    entries_.push_front({key, std::move(value), bytes});
    positions_[key] = entries_.begin();
    return entries_.front().value;
  }

 private:
  // The budget grows with the model, so that a few of its largest values fit.
  static constexpr int64_t kLeastBudget = int64_t{256} << 20, kLargestThatFit = 8;

  struct Entry {
    std::string key;
    Held value;
    int64_t bytes;
  };

  size_t capacity_;
  int64_t bytes_ = 0, budget_ = kLeastBudget;
  std::list<Entry> entries_;
  std::unordered_map<std::string, typename std::list<Entry>::iterator> positions_;
};

}  // namespace outpace
