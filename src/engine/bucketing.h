#pragma once

#include "engine/signature.h"
#include "ir/graph.h"
#include "onnx/import/padding/buckets.h"

namespace outpace {

// A call as a capacity plan sees it.
struct PaddedCall {
  onnx::Padding padding;
  Shape symbols;  // their live values
};

// What a plan leaves open. Each includes the one before.
enum class Pads : uint8_t { nothing, counts, inputs };

// How a call's sizes were announced. A range whose plans are few enough gets finer buckets.
enum class Declared : uint8_t { not_at_all, in_wide_range, in_range };

// Sorts the shapes of a model's calls into buckets, by a rule that knows nothing of earlier calls.
class Bucketing {
 public:
  Bucketing(const onnx::Source& source, const Signature& signature);

  // Nothing if the call is better planned exactly.
  std::optional<PaddedCall> call_for(const InputShapes& shapes, DeviceKind device, Declared declared) const;
  // With the inputs at exactly their shapes, so that only sizes that depend on data vary.
  PaddedCall unpadded_call(const InputShapes& shapes, DeviceKind device) const;
  bool has_counts() const { return has_counts_; }
  void note_limits(RecurrenceLimits limits) { unrolls_ = widest_recurrence_ > limits.units; }
  InputShapes capacities_of(const onnx::Padding& padding) const;

 private:
  void survey(const onnx::SourceGraph& graph);
  bool is_cache(size_t input, size_t axis, size_t rank) const;
  int64_t cached_length(const std::vector<Shape>& shapes) const;

  const Signature& signature_;
  int64_t widest_recurrence_ = 0;
  bool unrolls_ = false, has_counts_ = false;
  std::vector<std::optional<int64_t>> grown_axes_;  // for each input, if the model grows it
};

}  // namespace outpace
