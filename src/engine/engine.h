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
#include "engine/signature.h"
#include "ir/constant_cache.h"

namespace outpace {

// What is built ahead for one set of shapes.
struct DeclaredBuild {
  std::vector<std::shared_ptr<const Program>> programs;  // of its segments
  std::vector<HostSync> syncs;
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
  const BuildCounters& counters() const { return counters_; }
  RandomKeys& random_keys() const { return random_keys_; }

  // The first declared shapes. Fails, naming the open extent, for a dynamic model that has none.
  InputShapes default_shapes() const;
  const DeclaredBuild& declared_build(const InputShapes& shapes) const { return declared_.at(shapes); }

  // A run finds its segments, or else traces the model and adds them. An added segment is planned without
  // tuning, and only the most recent are kept. The engine must outlive its programs.
  std::optional<Segment> find_segment(const Path& path) const { return segments_.find(path); }
  void trace(const InputShapes& shapes, const onnx::Tracer& tracer) const;
  Segment add_segment(const Path& path, onnx::ImportedSegment imported) const;

  Segment first_segment(const InputShapes& shapes) const;
  std::shared_ptr<const Program> program_for(const InputShapes& shapes) const;  // fails if there are several

  void save(const std::string& path) const;

 private:
  std::vector<Outline> import_declared_shapes();
  void build_declared(std::vector<Outline> imported, const std::optional<SavedBuild>& saved);
  std::shared_ptr<const Program> build(onnx::ImportedSegment segment, BuildOptions options) const;
  void add_note(const std::string& note);

  onnx::Source source_;
  Signature signature_;
  EngineOptions options_;
  mutable ConstantCache constants_;
  OpenDevice device_;
  std::vector<std::string> notes_;
  mutable BuildCounters counters_;
  mutable RandomKeys random_keys_{options_.seed};
  std::map<InputShapes, DeclaredBuild> declared_;
  // Held through a build. A signal's handler that runs at a check for an interruption may call the engine.
  mutable std::recursive_timed_mutex planning_;
  mutable SegmentStore segments_;
};

}  // namespace outpace
