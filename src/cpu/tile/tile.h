#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "base/dtype.h"

namespace outpace::cpu {

// An array in a thread's workspace, with room for kMaxLanes elements more than it holds.
using Register = int;

// Whether a register holds one value for each row of the tile, or one for each element, row by row.
enum class Level : uint8_t { row, element };

// The type of a register that holds values of `type`: f32 (also for booleans, as 0 and 1), f64 or i64.
inline DType held_as(DType type) {
  if (type == DType::f64) return DType::f64;
  return is_float(type) || is_byte(type) || type == DType::boolean ? DType::f32 : DType::i64;
}

// The points of a Region that one thread is working on, and its registers.
struct Tile {
  int rows = 0, columns = 0;
  int64_t first_row = 0, first_column = 0, turn = 0;
  std::byte* const* buffers = nullptr;
  std::byte* workspace = nullptr;
  const int64_t* homes = nullptr;  // each register's bytes into the workspace
  const void** values = nullptr;   // each register's content: at its home, or still in a buffer

  int count(Level level) const { return level == Level::row ? rows : rows * columns; }

  template <typename T>
  const T* read(Register source) const {
    return static_cast<const T*>(values[source]);
  }

  template <typename T>
  T* write(Register target) const {
    values[target] = workspace + homes[target];
    return reinterpret_cast<T*>(workspace + homes[target]);
  }
};

struct Operation;
using Action = std::function<void(const Tile&, const Operation&)>;

// One precompiled loop over a tile.
struct Operation {
  Action action;
  Level level = Level::row;  // of the result
  Register result = -1;
  std::vector<Register> operands;
};

}  // namespace outpace::cpu
