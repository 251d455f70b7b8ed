#pragma once

#include "onnx/import/trace.h"

namespace outpace::onnx {

// As whole_trace, with the values that were read back as further outputs. So it also holds the work that only
// decides a size or a branch.
Graph whole_trace_with_reads(const Source& source, const std::map<std::string, Shape>& shapes,
                             const Tracer& tracer);

}  // namespace outpace::onnx
