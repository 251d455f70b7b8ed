#pragma once

#include <memory>
#include <mutex>

#include "base/caches.h"
#include "base/interruption.h"

namespace outpace {

// A mutex for each key, so that threads which want the same thing make it once, and others do not wait.
template <typename Key>
class KeyedMutex {
 public:
  // A signal's handler that runs at a check for an interruption may ask for the same key.
  using Mutex = std::recursive_timed_mutex;
  struct Turn {
    std::shared_ptr<Mutex> mutex;
    std::unique_lock<Mutex> lock;
  };

  // The turn's lock may not be held.
  Turn try_lock(const Key& key) {
    const std::lock_guard lock(mutex_);
    const std::shared_ptr<Mutex> mutex = by_key_.find_or_make(key);
    return {mutex, std::unique_lock(*mutex, std::try_to_lock)};
  }

  // It may be interrupted.
  Turn lock(const Key& key) {
    Turn turn = try_lock(key);
    while (!turn.lock.owns_lock() && !turn.lock.try_lock_for(std::chrono::milliseconds(100)))
      check_interruption();
    return turn;
  }

 private:
  std::mutex mutex_;
  WeakCache<Key, Mutex> by_key_;
};

}  // namespace outpace
