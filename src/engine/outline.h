#pragma once

#include <string>
#include <vector>

#include "engine/options.h"
#include "engine/segment_store.h"

// What can be said of a model for given shapes, without the values of its inputs.
namespace outpace {

// Where a run waits for the device, to read back a size or a condition that depends on data.
struct HostSync {
  Origin origin;
  std::string reason;
  int next_step = 0;
  bool is_for_a_chunk = false;  // of a long loop, and reads nothing
};

struct Outline {
  std::vector<std::pair<Fingerprint, onnx::ImportedSegment>> segments;  // by the keys of their programs
  std::vector<HostSync> syncs;
  bool is_padded = false;
};

onnx::ImportMode import_mode_for(const EngineOptions& options, RecurrenceLimits of_back_end);

// The segments that do not depend on a size that is read back: those before the first read, both branches of
// an If, and the iterations of a loop. Their paths go into the store.
Outline outline_of(const onnx::Source& source, const InputShapes& shapes, SegmentStore& store,
                   onnx::ImportMode mode, const onnx::Padding* padding = nullptr);
// The same with the sizes that depend on data left open, if `exact` reads any and the model can be padded.
std::optional<Outline> padded_outline(const Outline& exact, const onnx::Source& source,
                                      const InputShapes& shapes, SegmentStore& store, onnx::ImportMode mode,
                                      const onnx::Padding& padding);

// The host syncs on a few paths with made-up sizes and conditions. Other values may lead to further ones.
std::vector<HostSync> likely_syncs(const onnx::Source& source, const InputShapes& shapes);

// Visits the padded segments on a few paths, on which each size that is read back is `size`. It may throw
// NotPaddable.
using SegmentVisitor = std::function<void(const Path&, onnx::ImportedSegment&)>;
void explore_padded(const onnx::Source& source, const InputShapes& capacities, const onnx::Padding& padding,
                    int64_t size, onnx::ImportMode mode, const SegmentVisitor& visit);

// Throws NotPaddable if there is an obstacle beyond a host sync, which would make every call do its first
// part twice.
void require_clear_way(const onnx::Source& source, const InputShapes& capacities,
                       const onnx::Padding& padding, onnx::ImportMode mode);

// Adds those of a segment that are not listed yet.
void list_syncs(const onnx::Wiring& wiring, int next_step, std::vector<HostSync>& syncs);

}  // namespace outpace
