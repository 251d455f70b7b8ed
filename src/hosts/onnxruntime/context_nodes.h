#pragma once

#include <string>

#include "api/engine.h"
#include "hosts/onnxruntime/ort.h"

// onnxruntime saves a compiled model as ONNX, with an EPContext node for each of a provider's pieces.
namespace outpace::provider {

bool is_our_context_node(Ort::ConstNode node);

// The engine that such a node holds, or that it names beside the file `model_path`.
ModelFile read_context_node(Ort::ConstNode node, const std::string& model_path);

// A node in place of `fused`. The engine is saved at `path`, or in the node if that is empty.
Ort::Node make_context_node(Ort::ConstNode fused, const outpace_engine& engine, const std::string& path);

}  // namespace outpace::provider
