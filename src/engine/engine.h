#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "engine/build_counters.h"
#include "engine/device.h"
#include "engine/model_file.h"
#include "engine/outline.h"
#include "engine/pipeline.h"
#include "engine/random_keys.h"
#include "engine/recent_cache.h"
#include "engine/signature.h"
#include "ir/constant_cache.h"

namespace outpace {

// What is built ahead for one set of shapes.
struct DeclaredBuild {
  std::vector<std::shared_ptr<const Program>> programs;  // one, unless there are cuts
  std::vector<Cut> cuts;
};

// A model compiled for one device. Any number of threads may share it, each with an ExecutionContext.
class Engine {
 public:
  // Plans and tunes the declared shapes: the options', else the engine file's, else the model's fixed ones.
  // Whatever is wrong with the model or the options is reported before the device is opened.
  Engine(ModelFile model, EngineOptions options);

  const onnx::Source& source() const { return source_; }
  const Signature& signature() const { return signature_; }
  const Backend& backend() const { return *device_.backend; }
  DeviceKind device_kind() const { return device_.kind; }
  Precision precision() const { return *options_.precision; }
  const EngineOptions& options() const { return options_; }  // with what was unset filled in
  const std::vector<std::string>& notes() const { return notes_; }
  double build_seconds() const { return build_seconds_; }
  const BuildCounters& counters() const { return counters_; }

  // The first declared shapes. Fails, naming the open extent, for a dynamic model that has none.
  InputShapes default_shapes() const;

  // The program for the shapes of all inputs. Undeclared shapes are planned on first use, without tuning,
  // and only the most recent are kept. The engine must outlive the result.
  // It is null for a model with cuts, which SegmentRunner runs and program_for_inputs describes.
  std::shared_ptr<const Program> program_unless_cut(const InputShapes& shapes) const;
  std::shared_ptr<const Program> program_for(const InputShapes& shapes) const;  // fails instead
  const DeclaredBuild& declared_build(const InputShapes& shapes) const { return declared_.at(shapes); }

  RandomKeys& random_keys() const { return random_keys_; }

  SegmentStore& segments() const { return segments_; }
  // Plans a segment that the store does not hold, without tuning.
  std::shared_ptr<const Program> program_for_segment(const std::string& key, onnx::Segment segment) const;

  void save(const std::string& path) const;

  // For whoever does more to build the engine, before it is shared.
  void add_note(const std::string& note);
  void set_build_seconds(double seconds) { build_seconds_ = seconds; }

 private:
  std::vector<Outline> import_declared_shapes();
  void build_declared(std::vector<Outline> imported, const std::optional<SavedBuild>& saved);
  std::shared_ptr<const Program> build_ahead(OutlinedSegment segment, BuildOptions options,
                                             const Bytes* seal);
  std::shared_ptr<const Program> build(Graph imported, RangeChecks checks, BuildOptions options) const;
  std::optional<std::shared_ptr<const Program>> find_recent(const InputShapes& shapes) const;

  onnx::Source source_;
  Signature signature_;
  EngineOptions options_;
  mutable ConstantCache constants_;
  OpenDevice device_;
  std::vector<std::string> notes_;
  double build_seconds_ = 0;
  mutable BuildCounters counters_;
  mutable RandomKeys random_keys_{options_.seed};
  std::map<InputShapes, DeclaredBuild> declared_;

  // Held through a build, so a shape in `recent_` has a lock of its own. A signal's handler that runs at a
  // check for an interruption may call the engine.
  mutable std::recursive_timed_mutex planning_;
  mutable std::mutex recent_lock_;
  mutable RecentCache<InputShapes, std::shared_ptr<const Program>> recent_;
  mutable SegmentStore segments_{source_};
};

}  // namespace outpace
