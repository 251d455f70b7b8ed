#pragma once

#include "hosts/onnxruntime/ort.h"
#include "onnx/format/source.h"

namespace outpace::provider {

// The type is undefined for anything but a tensor.
onnx::ValueInfo read_value(Ort::ConstValueInfo value);

// Without its attributes.
onnx::SourceNode read_connections(Ort::ConstNode node);

// What a node reads, with what its subgraphs take from around it, and what it writes. None is omitted.
std::vector<Ort::ConstValueInfo> values_read_by(Ort::ConstNode node);
std::vector<Ort::ConstValueInfo> values_written_by(Ort::ConstNode node);

// A model of the nodes that `fused` stands for, with its inputs and outputs. It has copies of the weights.
onnx::Source read_piece(Ort::ConstGraph graph, Ort::ConstNode fused);

}  // namespace outpace::provider
