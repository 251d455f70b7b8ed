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
inline Path first_path(const onnx::Padding& padding) { return fingerprint_of("padded", padding); }
// Of a size, only the bucket counts. `padding` may be null.
Path next_path(const Path& path, const onnx::Wiring& wiring, const onnx::Answers& answers,
               const onnx::Padding* padding);

// Equal for the segments that one program serves. There is none if there is nothing to compute.
using ProgramKey = std::optional<Fingerprint>;

// The most programs that an engine keeps for undeclared shapes, and that a thread keeps contexts of.
constexpr size_t kRecentPrograms = 1024;
// About what it takes to keep a program and a context of it, which share weights and arena with others.
int64_t bytes_to_keep(const Program& program);

// What an engine remembers: the segment at the end of each recent path. Any number of threads may share it.
class SegmentStore {
 public:
  explicit SegmentStore(int64_t budget)  // in bytes
      : paths_(kRecentPaths, budget / kShareOfPaths),
        recent_(kRecentPrograms, budget - budget / kShareOfPaths) {}

  std::optional<Segment> find(const Path& path);
  // The segment can be found once its program has been added too.
  ProgramKey add_path(const Path& path, const onnx::ImportedSegment& segment);

  // Why no padded segment can follow a path, if that is known.
  std::optional<std::string> find_obstacle(const Path& path);
  void add_obstacle(const Path& path, std::string reason);

  std::shared_ptr<const Program> find_program(const Fingerprint& key);  // or null
  // That of a declared shape stays for good.
  void add_program(const Fingerprint& key, std::shared_ptr<const Program> program, bool is_declared);

 private:
  static constexpr size_t kRecentPaths = 1 << 16;
  static constexpr int64_t kShareOfPaths = 8;

  std::recursive_mutex lock_;
  LruCache<Path, std::pair<std::shared_ptr<const onnx::Wiring>, ProgramKey>> paths_;
  LruCache<Path, std::string> obstacles_{kRecentPrograms};
  LruCache<Fingerprint, std::shared_ptr<const Program>> recent_;
  std::map<Fingerprint, std::shared_ptr<const Program>> declared_;
};

}  // namespace outpace
