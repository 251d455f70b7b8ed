#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/graph.h"
#include "onnx/format/source.h"

namespace outpace::onnx {

// The inputs that a caller supplies, in graph order: those that are not also initializers.
std::vector<ValueInfo> declared_inputs(const Source& source);

// The inputs whose initializer is a default, in graph order. Before IR version 4 every initializer had to be
// listed as an input, so there are none.
std::vector<ValueInfo> overridable_inputs(const Source& source);

// The declared inputs, and then the overridable ones that `shapes` names. The others stay constants.
std::vector<ValueInfo> supplied_inputs(const Source& source, const std::map<std::string, Shape>& shapes);

// The shape of each supplied input. A declared input that `shapes` omits takes its fixed extents, and its
// symbols from the other inputs. Fails with bad_input if a name is unknown, a shape contradicts a fixed
// extent or the rank, or an extent stays open.
std::map<std::string, Shape> resolve_shapes(const Source& source, const std::map<std::string, Shape>& shapes);

// The model's computation for inputs of the given shapes (see resolve_shapes). The graph's inputs are the
// supplied inputs and its outputs are the model's, in order. One error lists every unsupported node.
// Random numbers are those of the fixed key. It refuses a model that needs a cut: see trace.h.
Graph import_model(const Source& source, const std::map<std::string, Shape>& shapes);

struct UnsupportedNode {
  std::string name, op_type, reason;
};

// The nodes, in subgraphs and functions too, whose operator is unknown. This needs no shapes, so
// import_model may refuse more: a mode that is not implemented, or a size that depends on data.
std::vector<UnsupportedNode> unsupported_nodes(const Source& source);

// Fails with one error that lists them, if there are any.
void require_known_operators(const Source& source);

}  // namespace outpace::onnx
