#pragma once

#include "simplify/operands.h"

// A rule looks at one node. It either replaces results and returns true, or leaves the graph as it was.
namespace outpace::onnx::simplify {

// cleanup.cpp
bool drop_no_op(Editor& editor, const SourceNode& node);
bool inline_branch(Editor& editor, const SourceNode& node);
bool fold_shape_comparison(Editor& editor, const SourceNode& node);
bool merge_reshapes(Editor& editor, const SourceNode& node);
bool merge_slices(Editor& editor, const SourceNode& node);
bool merge_concats(Editor& editor, const SourceNode& node);

// transposes.cpp
bool merge_transposes(Editor& editor, const SourceNode& node);
bool sink_transposes(Editor& editor, const SourceNode& node);

// windows.cpp
bool fold_pad(Editor& editor, const SourceNode& node);
bool fold_crop(Editor& editor, const SourceNode& node);

// weights.cpp
bool fold_into_weights(Editor& editor, const SourceNode& node);
bool form_gemm(Editor& editor, const SourceNode& node);

// dilation.cpp
bool recover_dilation(Editor& editor, const SourceNode& node);

// sums.cpp
bool unroll_short_sum(Editor& editor, const SourceNode& node);

}  // namespace outpace::onnx::simplify
