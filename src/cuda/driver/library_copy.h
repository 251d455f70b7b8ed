#pragma once

#include <string>

namespace outpace::cuda {

// Loads a shared library once more, with variables and locks of its own, for the rest of the process. The
// copy shares the file's pages of code. Returns the name under which `dlopen` finds it.
std::string load_copy_of_library(const std::string& path);

}  // namespace outpace::cuda
