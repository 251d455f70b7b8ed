#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "base/keyed_mutex.h"
#include "engine/bucketing.h"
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
  bool is_padded = false;  // for its sizes that depend on data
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
  onnx::ImportMode import_mode() const { return import_mode_for(options_, recurrences_); }
  Precision precision() const { return *options_.precision; }
  std::string precision_name() const {  // as users know it
    return std::string(options_.quantization ? name_of(*options_.quantization) : name_of(precision()));
  }
  const EngineOptions& options() const { return options_; }  // with what was unset filled in
  const std::vector<std::string>& notes() const { return notes_; }
  const BuildCounters& counters() const { return counters_; }
  RandomKeys& random_keys() const { return random_keys_; }

  // The first declared shapes. Fails, naming the open extent, for a dynamic model that has none.
  InputShapes default_shapes() const;
  const DeclaredBuild& declared_build(const InputShapes& shapes) const { return declared_.at(shapes); }

  // Builds the capacity plans of the options' ranges, before the engine is shared. Returns notes.
  std::vector<std::string> build_ranges(const Progress& progress) const;
  const std::vector<std::shared_ptr<const Program>>& range_programs() const { return range_programs_; }

  // A run finds its segments, or else traces the model and adds them. An added segment is planned without
  // tuning, and only the most recent are kept. The engine must outlive its programs.
  std::optional<Segment> find_segment(const Path& path) const { return segments_.find(path); }
  void trace(const InputShapes& shapes, const onnx::Tracer& tracer) const;
  Segment add_segment(const Path& path, onnx::ImportedSegment imported, bool is_declared = false) const;

  // A call tries a capacity plan first, which serves all sizes in its buckets. Next it tries one for its own
  // shapes, in which only the sizes that depend on data vary. Nothing if that step does not apply.
  std::optional<PaddedCall> padded_call(const InputShapes& shapes, Draws draws,
                                        Pads pads = Pads::inputs) const;
  // As `trace`, for a run that has come as far as `path`. If it meets an obstacle it returns, and remembers
  // that.
  void trace_padded(const onnx::Padding& padding, const Path& path, const onnx::Tracer& tracer) const;
  // Why a call of these shapes is known to get an exact plan, if it has tried another.
  std::optional<std::string> obstacle_to_padding(const InputShapes& shapes) const;

  Segment first_segment(const InputShapes& shapes) const;
  std::vector<TensorInfo> outputs_for(const InputShapes& shapes) const;         // fails as the next does
  std::shared_ptr<const Program> program_for(const InputShapes& shapes) const;  // fails if there are several

  void save(const std::string& path) const;
  SavedBuild saved_build() const;

 private:
  std::vector<Outline> import_declared_shapes();
  void adapt_to_device(std::vector<Outline>& imported);
  void build_declared(std::vector<Outline> imported, const std::optional<SavedBuild>& saved);
  std::shared_ptr<const Program> build(onnx::ImportedSegment segment, BuildOptions options) const;
  std::vector<std::shared_ptr<const Program>> build_bucket(const onnx::Padding& padding) const;
  void classify_ranges();
  Declared how_declared(const InputShapes& shapes) const;
  void add_note(const std::string& note);

  onnx::Source source_;
  Signature signature_;
  Bucketing bucketing_{source_, signature_};
  EngineOptions options_;
  mutable ConstantCache constants_;
  OpenDevice device_;
  bool pads_ = false;
  RecurrenceLimits recurrences_ = RecurrenceLimits::unlimited();
  std::vector<Declared> range_kinds_;  // for each of the options' ranges
  mutable std::atomic<bool> has_clear_way_ = false;
  std::vector<std::string> notes_;
  mutable BuildCounters counters_;
  mutable RandomKeys random_keys_{options_.seed};
  std::map<InputShapes, DeclaredBuild> declared_;
  mutable std::vector<std::shared_ptr<const Program>> range_programs_;
  mutable KeyedMutex<Fingerprint> planning_;  // by the keys of programs
  mutable SegmentStore segments_{options_.plan_memory};
};

}  // namespace outpace
