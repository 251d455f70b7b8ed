#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "onnx/format/source.h"

// Rewrites that take and give standard ONNX. See docs/simplify.md.
namespace outpace::onnx {

struct Simplified {
  Source source;
  std::map<std::string, int> rewrites;  // how often each applied, by name
};

// An equivalent model with the same inputs, outputs, opsets and metadata.
Simplified simplify_model(const Source& source, const std::set<std::string>& disabled = {});

// What can be disabled.
std::vector<std::string> simplification_names();

// Makes plain constants of the inputs that have an initializer, which a caller could otherwise replace.
Source freeze_initializers(Source source);

// Fixes the shapes of inputs, and with them the extents of other inputs that share a symbol.
Source pin_shapes(Source source, const std::map<std::string, Shape>& shapes);

// The part of a model that computes the tensors `to` from the tensors `from` and whichever of its inputs are
// still needed. An empty `to` stands for its outputs. Each name is an input or a node's output.
Source cut_model(Source source, const std::vector<std::string>& from, const std::vector<std::string>& to);

// Makes an output, under the same name, the int64 positions of its largest elements along `axis`.
Source append_argmax(Source source, const std::string& output, int64_t axis);

}  // namespace outpace::onnx
