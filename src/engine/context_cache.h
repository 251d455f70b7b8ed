#pragma once

#include <memory>

#include "engine/fault_watch.h"
#include "engine/recent_cache.h"

namespace outpace {

// A program with the context that runs it. Both are null where there is no one program.
struct Prepared {
  std::shared_ptr<const Program> program;
  std::unique_ptr<Context> context;
};

// The contexts that one thread used most recently. They share a workspace.
template <typename Key>
class ContextCache {
 public:
  explicit ContextCache(FaultWatch* faults) : faults_(faults) {}  // which may be null

  const Prepared* find(const Key& key) { return recent_.find(key); }

  const Prepared& insert(const Key& key, std::shared_ptr<const Program> program) {
    const int64_t bytes = bytes_to_keep(program.get());
    std::unique_ptr<Context> context = program ? program->make_context_in(workspace_) : nullptr;
    if (context && faults_ != nullptr) faults_->watch(*context);
    return recent_.insert(key, {std::move(program), std::move(context)}, bytes);
  }

 private:
  FaultWatch* faults_;
  Workspace workspace_;
  RecentCache<Key, Prepared> recent_{kRecentPrograms};
};

}  // namespace outpace
