#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/options.h"
#include "onnx/format/reader.h"

namespace outpace {

using onnx::NamedTensor;

// The tensor in the input's type, as Signature::bind gives it.
Tensor bound_to(const onnx::ValueInfo& input, const NamedTensor& given);

// The inputs that a model takes. Its checks fail with ErrorKind::bad_input and a hint. Plain "inputs" are
// those that every call gives. An overridable one has an initializer, and a call may give it by name.
class Signature {
 public:
  explicit Signature(const onnx::Source& source);

  const std::vector<onnx::ValueInfo>& inputs() const { return inputs_; }
  const std::vector<std::string>& input_names() const { return names_; }
  bool has_input(const std::string& name) const { return positions_.contains(name); }
  size_t position_of(const std::string& name) const;
  const std::vector<size_t>& positions_by_name() const { return by_name_; }  // as InputShapes sorts them
  bool is_dynamic() const;

  const std::vector<onnx::ValueInfo>& overridable_inputs() const { return overridable_; }
  bool is_overridable(const std::string& name) const { return overridable_positions_.contains(name); }
  std::vector<std::string> all_names() const;  // of both kinds

  // `shapes`, with the input's name in place of an empty one. Inputs may be left out.
  InputShapes checked(const InputShapes& shapes) const;

  // The tensors in graph order and in the model's types. Those without a name fill, in order, the inputs
  // that no other names. Floats convert to floats and integers to integers, if they are in range.
  std::vector<Tensor> bind(const std::vector<NamedTensor>& tensors) const;
  // The same for the tensors that `bind` leaves out, because they name an overridable input.
  std::vector<NamedTensor> bind_overrides(const std::vector<NamedTensor>& tensors) const;

  InputShapes shapes_of(const std::vector<Tensor>& bound) const;
  // Checks their count, types and shapes, since nothing is converted on a device. The last tensors are for
  // the overridable inputs at the ascending positions `overridden`. `shapes` is empty or an earlier result,
  // whose memory is used again.
  void read_shapes(const std::vector<DeviceTensor>& tensors, std::span<const size_t> overridden,
                   InputShapes& shapes) const;

 private:
  std::vector<const NamedTensor*> in_graph_order(const std::vector<NamedTensor>& tensors) const;

  std::vector<onnx::ValueInfo> inputs_, overridable_;
  std::vector<std::string> names_;
  std::vector<size_t> by_name_;
  std::map<std::string, size_t> positions_, overridable_positions_;
};

}  // namespace outpace
