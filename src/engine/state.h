#pragma once

#include <optional>
#include <vector>

#include "engine/signature.h"

namespace outpace {

// An output that the next call takes as an input.
struct Carried {
  size_t input, output;
  std::optional<DeviceTensor> tensor;  // once there is one. It has the live shape
  Shape room;                          // of the array whose leading corner it is
  bool has_grown = false;              // within that array, whose padding then need not be zeros

  DeviceTensor dense(Queue& queue) const;  // which may be the tensor itself
};

// What a context carries from call to call, on its device.
class State {
 public:
  State(const onnx::Source& source, const Signature& signature) : source_(source), signature_(signature) {}

  void link(const std::string& output, const std::string& input);
  // Each `present...` to its `past_key_values...` or `past...`. Fails if there is none.
  void link_usual_names();

  bool is_empty() const { return carried_.empty(); }
  const Carried* of_input(size_t position) const { return at(by_input_, position); }  // or null
  const Carried* of_output(size_t position) const { return at(by_output_, position); }
  void reset();

  // Sets `start` to the state with which a call begins. A tensor that is among its inputs replaces the
  // carried one. At first that is zeros, with no extent on the axes that grow.
  void supply(const std::vector<std::optional<DeviceTensor>>& inputs, Queue& queue,
              std::vector<Carried>& start) const;
  const std::vector<Carried>& carried() const { return carried_; }
  void assign(const std::vector<Carried>& next) { carried_ = next; }
  // Copies it to the queue's memory, and waits. Nothing else may be using it.
  void move_to(Queue& queue);

 private:
  const Carried* at(const std::vector<int>& places, size_t position) const;
  Shape first_shape(size_t input, const std::vector<std::optional<DeviceTensor>>& inputs) const;

  const onnx::Source& source_;
  const Signature& signature_;
  std::vector<Carried> carried_;
  std::vector<int> by_input_, by_output_;  // places in `carried_`, or -1
};

}  // namespace outpace
