#pragma once

#include <map>
#include <optional>

#include "base/shape.h"
#include "ir/op.h"

namespace outpace::onnx {

// A number that follows from the symbols, as one step of their arithmetic. Others are named by their places
// in a list. Integers of any type, booleans too, are held as int64.
struct Formula {
  // A count is a number that only the device knows, so no SizeProgram has one.
  enum class Kind : uint8_t { polynomial, symbol, count, real, function };
  using Terms = std::map<std::vector<int>, int64_t>;  // coefficients, by ascending factors

  Kind kind = Kind::polynomial;
  Terms terms;
  int64_t number = 0;  // of a symbol or a count, or the bits of a real
  Op op = Op::cast;
  DType operand_type = DType::i64, dtype = DType::i64;
  std::vector<int> operands;

  auto operator<=>(const Formula&) const = default;
};

// How the host works out, in microseconds, what a padded segment needs to know about a call.
struct SizeProgram {
  // The length of the int32 tensor in which a segment is given its live sizes.
  static constexpr int kSlots = 128;

  std::vector<Formula> formulas;  // each after those that it names
  std::vector<int> guards;        // the plan is right only if none of these is zero
  std::vector<int> slots;
  std::vector<std::vector<int>> outputs;  // the extents of the model's outputs, in the last segment

  struct Result {
    Shape slots;
    std::vector<Shape> outputs;
  };
  std::optional<Result> evaluate(const Shape& symbols) const;  // nothing if a guard fails
};

}  // namespace outpace::onnx
