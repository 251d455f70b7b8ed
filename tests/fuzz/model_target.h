#pragma once

#include "engine/model_file.h"

namespace outpace::fuzz {

// A copy that ends where its allocation does, so that AddressSanitizer sees a read beyond it.
Bytes exact_copy(std::string_view bytes);

// If the model is tiny at these shapes, builds it for the CPU and compares a run with the evaluator.
void run_if_tiny(const ModelFile& model, const InputShapes& shapes);

}  // namespace outpace::fuzz
