#pragma once

#include "cpu/lowering.h"
#include "cpu/product/geometry.h"
#include "cpu/simd/product_loops.h"

namespace outpace::cpu {

// What the direct method multiplies in a product of bytes: uint8 as it is where that is possible and pays,
// and else shorts. `bundled` may join narrow groups.
DType word_type_for(Lowering& lowering, const Step& step, const Geometry& bundled, const ProductLoops& loops);

// The input of a step in that type, with its channels contiguous. Those of one group may end within a word,
// whose other bytes meet weights of zero.
View byte_input(Lowering& lowering, const View& input, DType type);

// The Panels of a step's int8 weights, with the channels of a word side by side.
View byte_panels(Lowering& lowering, const Step& step, const Geometry& bundled, DType word_type,
                 const ProductLoops& loops);

// The weights that those leave out if uint8 saturates: for each panel where its entries start, and then the
// entries. Nothing if there are none.
std::optional<View> excess_weights(Lowering& lowering, const Step& step, const Geometry& bundled,
                                   const ProductLoops& loops);
ExcessWeights excess_among(const float* excess, int64_t panel, Range steps, int lanes);  // which may be null

}  // namespace outpace::cpu
