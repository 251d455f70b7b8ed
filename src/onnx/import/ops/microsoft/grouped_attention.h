#pragma once

#include "onnx/import/ops/op_node.h"

namespace outpace::onnx {

// The lengths in a GroupQueryAttention node, which its tensors do not tell if they are padded.
struct GroupedLengths {
  int64_t total, cache;
  bool is_prompt;
  std::optional<Value> live_queries, live_cache;  // rank-0 int32
  // Set if every sequence fills the past, whose length this is. The caller must limit the attention to the
  // live keys.
  std::optional<Value> full_past;
};

Bindings grouped_attention(const OpNode& node, const GroupedLengths& sizes);

}  // namespace outpace::onnx
