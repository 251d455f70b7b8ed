#include "onnx/import/ops/index_checks.h"

#include "onnx/import/ops/control_context.h"

namespace outpace::onnx {

Value checked_range(const OpNode& node, Value x, int64_t lowest, int64_t highest, std::string_view noun) {
  if (element_count(x.shape()) == 0) return x;
  require(!is_float(x.dtype()) && x.dtype() != DType::boolean, "each {} must be an integer", noun);
  require(lowest <= highest, "every {} is out of range, because the tensor has no room for it", noun);
  ControlContext::of(node).check(
      x, {lowest, highest,
          fmt::format("{} {{}} is out of range; it must be from {} to {}", noun, lowest, highest)});
  return x;
}

Value checked_indices(const OpNode& node, Value indices, int64_t extent, std::string_view noun) {
  return checked_range(node, indices, -extent, extent - 1, noun);
}

void check_never(const OpNode& node, Value offends, std::string problem, ErrorKind kind) {
  ControlContext::of(node).check(cast(offends, DType::i32), {.problem = std::move(problem), .kind = kind});
}

Value checked_rows(const OpNode& node, Value table, Value indices, std::string_view noun) {
  return take(table, checked_range(node, indices, 0, table.extent(0) - 1, noun), 0);
}

}  // namespace outpace::onnx
