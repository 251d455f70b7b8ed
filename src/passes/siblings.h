#pragma once

#include <string_view>
#include <vector>

#include "passes/driver.h"

namespace outpace::passes {

constexpr std::string_view kMergeSiblings = "merge-siblings";

// Merges the products, and the convolutions, that apply constant weights to one value into a wider one
// followed by slices. Their biases and activations move above the slices, where an epilogue takes them.
// Returns whether there were any.
bool merge_siblings(Driver& driver, std::vector<RewriteNote>& notes);

// The same for products with packed weights and, if `of_bytes`, for those of two 8-bit operands.
bool merge_quantized_siblings(Driver& driver, bool of_bytes, std::vector<RewriteNote>& notes);

}  // namespace outpace::passes
