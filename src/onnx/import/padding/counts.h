#pragma once

#include "onnx/import/ops/control_context.h"
#include "onnx/import/padding/buckets.h"

namespace outpace::onnx {

// The numbers of elements that operators such as NonZero pick. A count stays on the device, and what follows
// it works at its capacity, until the import needs it on the host or that work would cost more than a wait.
class DeviceCounts {
 public:
  DeviceCounts(ControlContext& context, const Padding& padding, SizeAlgebra& algebra)
      : context_(context), padding_(padding), algebra_(algebra) {}

  // `picked` holds the positions that are counted.
  Size add(Value count, Value picked, std::string_view what);
  Value value_of(int64_t number) const { return counts_.at(number).request.value; }
  std::vector<Value> unread() const;
  Sizes unread_sizes() const;
  std::vector<Value> picked_for(const Sizes& sizes) const;

  // Adds up the work of an operator whose results are at the capacity of counts. It may throw CountsNeeded.
  void charge(Bindings inputs, const Bindings& results);
  // Turns the counts that `sizes` depend on into symbols. `kept` is as for ImportContext::read.
  void read(const Sizes& sizes, const std::vector<Value>& kept);

 private:
  struct Count {
    SizeRequest request;
    Size size;
    Value picked;
  };

  ControlContext& context_;
  const Padding& padding_;
  SizeAlgebra& algebra_;
  std::vector<Count> counts_;
  double blind_work_ = 0;  // since counts were last read
};

Sizes extents_on_device(const Bindings& tensors);

}  // namespace outpace::onnx
