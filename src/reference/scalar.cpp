#include "base/error.h"
#include "reference/evaluator.h"
#include "reference/kernels.h"
#include "reference/scalar_functions.h"

namespace outpace {
namespace {

// A Scalar holds a float as a double, which may change the payload of a NaN. Tensors are not cast this way.
Scalar reinterpreted(Scalar value, DType from, DType to) {
  Tensor element(from, {});
  element.set(0, value);
  return reference::reinterpreted(element, to).get(0);
}

}  // namespace

void reference::fail_undefined(Op op, std::string_view operands) {
  fail(ErrorKind::internal, "internal error: {} is not defined on {}", name_of(op), operands);
}

Scalar evaluate_scalar(Op op, DType operand_type, DType result_type, const Scalar* operands) {
  if (op == Op::cast) return convert(operands[0], operand_type, result_type);
  if (op == Op::bit_cast) return reinterpreted(operands[0], operand_type, result_type);
  if (op == Op::to_float8) return {0, to_f8(static_cast<float>(operands[0].real))};
  if (op == Op::from_float8) return {from_f8(static_cast<uint8_t>(operands[0].integer)), 0};
  if (op == Op::select) return operands[0].integer != 0 ? operands[1] : operands[2];
  const Scalar x = operands[0], y = operands[arity(op) - 1];
  if (is_float(operand_type)) return Scalar::of(result_type, reference::real_function(op, x.real, y.real));
  const unsigned width = 8 * size_of(operand_type);
  return Scalar::wrapped(result_type,
                         operand_type == DType::u64
                             ? reference::integer_function<uint64_t>(op, x.integer, y.integer, width)
                             : reference::integer_function(op, x.integer, y.integer, width));
}

}  // namespace outpace
