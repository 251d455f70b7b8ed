#include "engine/state.h"

#include <algorithm>
#include "base/error.h"
#include "base/spelling.h"
#include "onnx/format/narrow_type.h"

namespace outpace {
namespace {

DeviceTensor copied(DType dtype, const Shape& shape, const std::byte* elements, Queue& queue) {
  DeviceTensor copy{dtype, shape};
  copy.data = queue.allocate(copy.byte_size());
  queue.copy(copy.data.get(), elements, copy.byte_size());
  return copy;
}

}  // namespace

DeviceTensor Carried::dense(Queue& queue) const {
  const DeviceTensor& live = tensor.value();
  if (room == live.shape) return live;
  DeviceTensor copy{live.dtype, live.shape, queue.allocate(live.byte_size())};
  queue.copy_corner(copy, {live.dtype, room, live.data});
  return copy;
}

void State::link(const std::string& output, const std::string& input) {
  const std::vector<onnx::ValueInfo>& outputs = source_.graph.outputs;
  const auto found = std::ranges::find(outputs, output, &onnx::ValueInfo::name);
  if (found == outputs.end()) {
    std::vector<std::string> names(outputs.size());
    std::ranges::transform(outputs, names.begin(), &onnx::ValueInfo::name);
    fail(ErrorKind::bad_input, "the model has no output '{}'. {}", output, suggest_among(output, names));
  }
  const Carried pair{signature_.position_of(input), static_cast<size_t>(found - outputs.begin())};
  const onnx::ElementType wanted = signature_.inputs()[pair.input].type;
  if (found->type != onnx::ElementType::undefined && found->type != wanted) {
    fail(ErrorKind::bad_input, "output '{}' is {}, so it cannot feed input '{}', which is {}.", output,
         onnx::name_of(found->type), input, onnx::name_of(wanted));
  }
  if (of_input(pair.input) != nullptr || of_output(pair.output) != nullptr)
    fail(ErrorKind::bad_input, "'{}' or '{}' is part of the state already.", output, input);
  by_input_.resize(signature_.inputs().size(), -1);
  by_output_.resize(outputs.size(), -1);
  by_input_[pair.input] = by_output_[pair.output] = static_cast<int>(carried_.size());
  carried_.push_back(pair);
}

void State::link_usual_names() {
  constexpr std::string_view kPresent = "present";
  const size_t before = carried_.size();
  for (const onnx::ValueInfo& output : source_.graph.outputs) {
    if (!output.name.starts_with(kPresent)) continue;
    for (const char* past : {"past_key_values", "past"}) {
      const std::string input = past + output.name.substr(kPresent.size());
      if (signature_.has_input(input)) link(output.name, input);
    }
  }
  if (carried_.size() == before) {
    fail(ErrorKind::bad_input,
         "no output 'present...' has an input 'past_key_values...' or 'past...'. Name the outputs that feed "
         "back into inputs.");
  }
}

const Carried* State::at(const std::vector<int>& places, size_t position) const {
  return position < places.size() && places[position] >= 0 ? &carried_[places[position]] : nullptr;
}

void State::reset() {
  for (Carried& each : carried_) each.tensor.reset();
}

// An open extent is that of the same name in a given input. Without one, the first axis is the batch.
Shape State::first_shape(size_t input, const std::vector<std::optional<DeviceTensor>>& inputs) const {
  const std::vector<onnx::ValueInfo>& ports = signature_.inputs();
  const auto& dims = ports[input].dims;
  if (!dims)
    fail(ErrorKind::bad_input, "the model does not say what shape '{}' has. Give it in the first call.",
         ports[input].name);
  Shape shape;
  for (const onnx::Dim& dim : *dims) {
    std::optional<int64_t> named, batch;
    for (size_t other = 0; other < ports.size(); ++other) {
      if (!inputs[other] || of_input(other) != nullptr) continue;
      const Shape& given = inputs[other]->shape;
      if (!batch && given.size() > 1) batch = given[0];
      for (size_t axis = 0; ports[other].dims && axis < std::min(given.size(), ports[other].dims->size());
           ++axis) {
        if (!dim.symbol.empty() && (*ports[other].dims)[axis].symbol == dim.symbol) named = given[axis];
      }
    }
    shape.push_back(dim.is_fixed() ? dim.extent : named.value_or(shape.empty() ? batch.value_or(1) : 0));
  }
  return shape;
}

void State::supply(const std::vector<std::optional<DeviceTensor>>& inputs, Queue& queue,
                   std::vector<Carried>& start) const {
  start = carried_;
  for (Carried& each : start) {
    const std::optional<DeviceTensor>& input = inputs[each.input];
    if (input) {
      each.tensor = copied(input->dtype, input->shape, input->data.get(), queue);
      each.room = input->shape;
    } else if (!each.tensor) {
      each.room = first_shape(each.input, inputs);
      const Tensor zeros = Tensor::zeros(
          onnx::port_dtype(signature_.inputs()[each.input].type).value_or(DType::u8), each.room);
      each.tensor = copied(zeros.dtype(), zeros.shape(), zeros.bytes(), queue);
    }
  }
}

void State::move_to(Queue& queue) {
  std::vector<Carried> moved = carried_;
  for (Carried& each : moved) {
    if (each.tensor)
      each.tensor->data = copied(each.tensor->dtype, each.room, each.tensor->data.get(), queue).data;
  }
  queue.finish();
  carried_ = std::move(moved);
}

}  // namespace outpace
