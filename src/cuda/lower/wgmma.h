#pragma once

#include <string>
#include <string_view>

#include "base/dtype.h"

// wgmma's operand list depends on the tile's width, so it cannot be a template. These write a static member
// function for one step of 64 rows. Its last parameter says whether to add to the sums.
namespace outpace::cuda {

constexpr int kStepBytes = 32;  // of the reduction, in one wgmma

// mma(sums[columns / 2], left descriptor, right descriptor, add), and the type Sum. Bytes are multiplied by
// int8.
std::string wgmma_of_tiles(DType dtype, bool is_float8, int64_t columns);

// name(sums[columns / 8][4], left registers[4], right descriptor, add), for halves.
std::string wgmma_of_registers(std::string_view name, DType dtype, int64_t columns, bool transposed);

}  // namespace outpace::cuda
