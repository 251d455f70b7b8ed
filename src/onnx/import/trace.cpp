#include "onnx/import/trace.h"

#include <cstring>
#include <unordered_map>

#include "onnx/import/importer.h"
#include "onnx/import/random_key.h"

namespace outpace::onnx {
namespace {

Tensor part_of(const Tensor& whole, int64_t offset, const Node& node) {
  if (whole.size() == element_count(node.shape)) return whole.reshaped(node.shape);
  Tensor part(node.dtype, node.shape);
  std::memcpy(part.bytes(), whole.bytes() + offset, part.byte_size());
  return part;
}

}  // namespace

Graph import_until_read(const Source& source, const std::map<std::string, Shape>& shapes) {
  return whole_trace(source, shapes, [](const ImportedSegment& segment) {
    return segment.wiring.readings.empty() ? std::optional(Answers()) : std::nullopt;
  });
}

Graph import_for_inputs(const Source& source, const std::vector<Tensor>& inputs,
                        const GraphEvaluator& evaluator) {
  const std::vector<ValueInfo> declared = declared_inputs(source);
  std::map<std::string, Shape> shapes;
  std::unordered_map<Slot, Tensor> slots;
  for (Slot slot = 0; slot < std::ssize(inputs); ++slot) {
    shapes[declared.at(slot).name] = inputs[slot].shape();
    slots[slot] = inputs[slot];
  }
  return whole_trace(source, shapes, [&](const ImportedSegment& segment) {
    const auto& [graph, wiring, checks, output_sizes] = segment;
    std::vector<Tensor> operands;
    for (const SegmentInput& input : wiring.inputs) {
      const Node& node = graph[graph.inputs[operands.size()].node];
      if (input.is_random_key) {
        operands.push_back(fixed_random_key());
      } else {
        operands.push_back(input.known ? *input.known : part_of(slots.at(input.slot), input.offset, node));
      }
    }
    const std::vector<Tensor> results = graph.outputs.empty() ? Answers() : evaluator(graph, operands);
    for (size_t port = 0; port < results.size(); ++port) slots[wiring.outputs[port]] = results[port];
    Answers answers;
    for (const Reading& reading : wiring.readings) answers.push_back(slots.at(reading.slot));
    for (const Slot slot : wiring.released) slots.erase(slot);
    return std::optional(answers);
  });
}

}  // namespace outpace::onnx
