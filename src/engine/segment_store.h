#pragma once

#include <mutex>

#include "base/caches.h"
#include "base/fingerprint.h"
#include "onnx/import/trace.h"
#include "plan/backend.h"

namespace outpace {

// Every model runs as a list of segments, usually of one. A new segment begins wherever the host has to sync
// with the device, to read a size or a condition that depends on data.
struct Segment {
  std::shared_ptr<const onnx::Wiring> wiring;
  std::shared_ptr<const Program> program;  // null if there is nothing to compute
};

// The fingerprint of a run's input shapes and of all that it has read back, which decide its next segment.
using Path = Fingerprint;
inline Path first_path(const std::map<std::string, Shape>& shapes) { return fingerprint_of(shapes); }
inline Path next_path(const Path& path, const onnx::Answers& answers) {
  return fingerprint_of(path, answers);
}

// Equal for the segments that one program serves. There is none if there is nothing to compute.
using ProgramKey = std::optional<Fingerprint>;

// The bounds on the programs that an engine keeps for undeclared shapes, and on a thread's contexts of them.
constexpr size_t kRecentPrograms = 1024;
constexpr int64_t kRecentBytes = int64_t{1} << 30;
// About what it takes to keep a program and a context of it, which share weights and arena with others.
int64_t bytes_to_keep(const Program& program);

// What an engine remembers: the segment at the end of each recent path. Any number of threads may share it.
class SegmentStore {
 public:
  std::optional<Segment> find(const Path& path);
  // The segment can be found once its program has been added too.
  ProgramKey add_path(const Path& path, const onnx::ImportedSegment& segment);

  std::shared_ptr<const Program> find_program(const Fingerprint& key);  // or null
  // That of a declared shape stays for good.
  void add_program(const Fingerprint& key, std::shared_ptr<const Program> program, bool is_declared);

 private:
  static constexpr size_t kRecentPaths = 1 << 16;

  std::recursive_mutex lock_;
  LruCache<Path, std::pair<std::shared_ptr<const onnx::Wiring>, ProgramKey>> paths_{kRecentPaths,
                                                                                    kRecentBytes};
  LruCache<Fingerprint, std::shared_ptr<const Program>> recent_{kRecentPrograms, kRecentBytes};
  std::map<Fingerprint, std::shared_ptr<const Program>> declared_;
};

}  // namespace outpace
