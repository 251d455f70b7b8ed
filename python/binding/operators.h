#pragma once

#include <string>

#include "types.h"

namespace outpace::python {

// Each function is None, or as `_core.pyi` describes it. They are called with the GIL, from the thread that
// builds or runs.
void add_operator(Options& options, const std::string& domain, const std::string& name, uint64_t shape_inputs,
                  nb::handle infer, nb::handle run_on_host, nb::handle run_on_cuda);

}  // namespace outpace::python
