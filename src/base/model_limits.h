#pragma once

#include <cstdint>

#include "base/error.h"

// How large a model may be, on any machine. docs/limits.md has the same table.
namespace outpace {

constexpr int kDeepestNesting = 64;               // of subgraphs and calls of functions together
constexpr int kMostAxes = 64;                     // of a model's tensor
constexpr int64_t kMostNodes = 1'000'000;         // in a file, and also with every function inlined
constexpr int64_t kMostDeclarations = 2'000'000;  // initializers, inputs, outputs, value infos and functions
constexpr int64_t kMostOperations = 4'000'000;    // of one import, over all the steps of its loops
constexpr int64_t kMostNameBytes = 1 << 28;       // of the names of the inlined nodes

constexpr int64_t kMostLoopSteps = 1'000'000;          // times those of the loops around it
constexpr int64_t kMostOpenEndedOperations = 200'000;  // of a loop that only constants could end
constexpr int64_t kMostParts = 100'000;                // that one node is cut into
constexpr int64_t kLongestTable = 1 << 28;             // of positions or weights that one node needs

// Far enough below 2^63 for the bytes and padded strides of the widest type.
constexpr int64_t kMostElements = int64_t{1} << 48;
constexpr int64_t kMostPlanTotal = int64_t{1} << 61;  // of bytes moved, and of arithmetic operations

// Of what is computed from constants alone: one result, or beyond what its stored operands justify.
constexpr int64_t kMostConstantBytes = int64_t{1} << 38;
constexpr int64_t kMostConstantWork = int64_t{1} << 40;

// Ends the work at once, where other refusals are collected, or make a caller try another way.
class BeyondLimit : public Error {
 public:
  explicit BeyondLimit(const std::string& message) : Error(ErrorKind::unsupported, message) {}
};

template <typename... Args>
void require_within_limit(bool holds, fmt::format_string<Args...> format, Args&&... args) {
  if (!holds) throw BeyondLimit(fmt::format(format, std::forward<Args>(args)...));
}

inline void require_rank_within_limit(size_t rank, std::string_view subject) {
  require_within_limit(rank <= kMostAxes, "{} has {} axes, and the rank may be at most {}", subject, rank,
                       kMostAxes);
}

}  // namespace outpace
