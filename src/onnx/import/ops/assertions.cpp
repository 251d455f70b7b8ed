// The operators of ai.outpace, in which a front end states what its framework demands and ONNX does not.
#include "onnx/import/ops/control_context.h"
#include "onnx/import/ops/helpers.h"
#include "onnx/import/ops/index_checks.h"
#include "onnx/import/ops/table.h"

namespace outpace::onnx {
namespace {

std::string with_doubled_braces(std::string_view text) {
  std::string doubled;
  for (const char character : text) doubled.append(character == '{' || character == '}' ? 2 : 1, character);
  return doubled;
}

// The parts of the attribute `message`, with the values of the inputs after the first between them.
std::string message_of(const OpNode& node) {
  const auto& parts = node.required<std::vector<std::string>>("message");
  require(std::ssize(parts) == node.input_count(), "its message needs one part for each input");
  std::string message = parts.front();
  for (int index = 1; index < node.input_count(); ++index)
    message += std::to_string(node.known_integer(index)) + parts[index];
  return message;
}

// Refuses the model's inputs unless all of input 0 is true, and returns that input. A condition on shapes
// is decided here, and leaves nothing for the run to do.
Value assert_true(const OpNode& node) {
  const Value condition = node.input(0);
  require(condition.dtype() == DType::boolean, "the condition must be boolean");
  const std::string message = message_of(node);
  const Value fails = cast(~condition, DType::i64);
  if (const std::optional<Tensor> known = node.context().fold(fails)) {
    if (std::ranges::count(known->integers(), 1) > 0) throw Error(ErrorKind::bad_input, message);
  } else {
    ControlContext::of(node).check(fails, {0, 0, with_doubled_braces(message)});
  }
  return condition;
}

// Returns input 0. A node that no output needs is never imported, so an Assert is made a further input.
Value first_after_others(const OpNode& node) { return node.input(0); }

// Indices into an axis of the extent in input 1, none of which may be negative. With the clamp, the
// operator that takes them needs no check of its own.
Value index_from_start(const OpNode& node) {
  const int64_t last = std::max<int64_t>(node.known_integer(1), 0) - 1;
  return clamp(cast(checked_range(node, node.input(0), 0, last, "index"), DType::i64), 0,
               static_cast<double>(last));
}

}  // namespace

OpTable assertion_ops() {
  return {{"After", first_after_others}, {"Assert", assert_true}, {"Index", index_from_start}};
}

}  // namespace outpace::onnx
