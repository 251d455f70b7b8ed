#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

#include "engine/options.h"
#include "engine/recent_cache.h"
#include "engine/segment_key.h"
#include "onnx/import/trace.h"

namespace outpace {

// A segment as a run needs it.
struct Stage {
  onnx::Wiring wiring;
  std::string key;  // of its program; empty if there is nothing to compute
};

// A digest of the input shapes and the answers so far, which decide what a run does next.
class Path {
 public:
  explicit Path(const InputShapes& shapes);
  void extend(const onnx::Answers& answers);
  const std::string& key() const { return key_; }

 private:
  std::string key_;
};

// What an engine remembers of a model with cuts: the stage at the end of each recent path, and the programs
// of recent segments. Any number of threads may share it.
class SegmentStore {
 public:
  explicit SegmentStore(const onnx::Source& source);

  std::shared_ptr<const Stage> find_stage(const Path& path);
  std::shared_ptr<const Stage> add_stage(const Path& path, const onnx::Segment& segment);

  std::shared_ptr<const Program> find_program(const std::string& key);
  void add_program(const std::string& key, std::shared_ptr<const Program> program);
  void keep_program(const std::string& key, std::shared_ptr<const Program> program);  // for good

 private:
  const onnx::Source& source_;
  std::once_flag keys_made_;
  std::optional<SegmentKeys> keys_;

  std::mutex lock_;
  RecentCache<std::string, std::shared_ptr<const Stage>> stages_;
  RecentCache<std::string, std::shared_ptr<const Program>> recent_;
  std::unordered_map<std::string, std::shared_ptr<const Program>> kept_;
};

}  // namespace outpace
